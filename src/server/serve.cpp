#include "serve.h"

#include <google/protobuf/stubs/logging.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "base/os/process.h"
#include "base/os/signals.h"
#include "http/api.h"
#include "http/listener.h"
#include "protocol/metrics.h"
#include "rpc/api.h"
#include "rpc/library.h"

namespace headrace::server {
namespace {

using namespace std::chrono_literals;

/// Sends gRPC's messages to the log, in its format, and drops protobuf's, which only repeat what
/// a client is told.
class LibraryLogs {
 public:
  explicit LibraryLogs(Log& log) {
    google::protobuf::SetLogHandler(nullptr);
    send_grpc_messages_to(&log);
  }
  ~LibraryLogs() { send_grpc_messages_to(nullptr); }
};

void handle_metrics(Metrics& metrics, HttpExchange& exchange) {
  const std::string& target = exchange.request().target;
  const std::string path = target.substr(0, target.find('?'));
  if (path != "/metrics" && path != "/metrics/")
    refuse(Status::not_found, "the metrics are at /metrics");
  exchange.reply([&metrics] {
    return HttpResponse{
        200, {Bytes::holding(metrics.scrape())}, "text/plain; version=0.0.4; charset=utf-8"};
  });
}

/// The server from its start to its end.
class Process {
 public:
  explicit Process(Options options) : server_(std::move(options)) {}
  ~Process() { stop_listening(); }

  void run() {
    for (const std::string& flag : options_.ignored_flags) log_.warning(flag + " has no effect");
    bind();
    run_or_exit(kNever, "loading models", [this] { server_.repository.start(); });
    if (options_.exit_on_error) require_all_loaded();
    listen();
    keep_house_until_signalled();
    run_or_exit(kNever, "waiting to drain", [this] { announce_leaving(); });
    log_.info(text("shutting down; requests in flight: {}", server_.inferences_in_flight.load()));
    const Time deadline = Clock::now() + std::chrono::seconds(options_.exit_timeout_seconds);
    run_or_exit(deadline, "draining", [this] { drain(); });
  }

 private:
  /// Runs a task that cannot be interrupted. A signal or the deadline ends the process instead.
  void run_or_exit(Time deadline, std::string_view what, std::function<void()> task) {
    std::future<void> done = helpers_.start(std::move(task));
    while (done.wait_for(20ms) != std::future_status::ready) {
      const bool signalled = signals_.arrive_within({});
      if (!signalled && Clock::now() < deadline) continue;
      log_.error(
          text("{} while {}", signalled ? "stopped by a signal" : "the exit timeout passed", what));
      std::_Exit(EXIT_FAILURE);
    }
    done.get();
  }

  void bind() {
    if (options_.http.enabled) {
      http_.emplace(options_.http, server_.pending_bytes,
                    [this](HttpExchange& exchange) { handle_http(server_, exchange); });
    }
    if (options_.metrics.enabled) {
      metrics_listener_.emplace(
          options_.metrics, server_.pending_bytes,
          [this](HttpExchange& exchange) { handle_metrics(metrics_, exchange); });
    }
  }

  void require_all_loaded() const {
    for (const ModelState& state : catalog_.states()) {
      if (state.model) continue;
      reject("model {} failed to load: {} (--exit-on-error=false serves the others)",
             quote(state.name), state.reason);
    }
  }

  void listen() {
    std::string addresses;
    const auto note = [&](std::string_view protocol, const Endpoint& endpoint, uint16_t port) {
      addresses +=
          text("{}{} on {}:{}", addresses.empty() ? "" : ", ", protocol, endpoint.address, port);
    };
    if (options_.grpc.enabled) {
      rpc_.emplace(options_.grpc, options_.grpc_options, server_.pending_bytes,
                   [this](const RpcPtr& rpc) { rpc_api_.handle(rpc); });
    }
    if (http_) {
      http_->start();
      note("HTTP", options_.http, http_->port());
    }
    if (rpc_) note("gRPC", options_.grpc, rpc_->port());
    if (metrics_listener_) {
      metrics_listener_->start();
      note("metrics", options_.metrics, metrics_listener_->port());
    }
    log_.info("serving " + addresses);
  }

  void keep_house_until_signalled() {
    const auto poll_interval = std::chrono::seconds(options_.repository.poll_seconds);
    Time next_poll =
        options_.repository.control == ControlMode::poll ? Clock::now() + poll_interval : kNever;
    bool was_live = true;
    while (!signals_.arrive_within(200ms)) {
      rpc_api_.tick();
      catalog_.release_replaced();
      if (was_live && !server_.is_live()) {
        was_live = false;
        log_.error("a GPU has failed, so the server is no longer live and needs a restart");
      }
      const bool is_polling = poll_.valid() && poll_.wait_for(0s) != std::future_status::ready;
      if (Clock::now() >= next_poll && !is_polling) {
        poll_ = helpers_.start([this] { server_.repository.poll(); });
        next_poll = Clock::now() + poll_interval;
      }
    }
  }

  /// Says "not ready" but goes on serving, until load balancers have had time to notice.
  void announce_leaving() {
    server_.leaving = true;
    rpc_api_.tick();
    if (options_.exit_delay_seconds == 0) return;
    if (http_) http_->stop_keeping_alive();
    log_.info(text("no longer ready; serving for {} s more", options_.exit_delay_seconds));
    std::this_thread::sleep_for(std::chrono::seconds(options_.exit_delay_seconds));
  }

  /// The ports stay open meanwhile, to say "not ready" and to take the rest of each sequence.
  void drain() {
    server_.draining = true;
    for (const ModelPtr& model : catalog_.models()) model->scheduler().hurry();
    while (server_.inferences_in_flight > 0 || catalog_.has_sequences())
      std::this_thread::sleep_for(2ms);
    server_.repository.cancel_all_loads();
    if (poll_.valid()) poll_.wait();
    server_.repository.finish_polling();
    stop_listening();
  }

  void stop_listening() {
    if (http_) http_->stop();
    rpc_api_.close_streams();
    if (rpc_) rpc_->stop();
    if (metrics_listener_) metrics_listener_->stop();
  }

  const os::StopSignals signals_;
  // The listeners outlive the server, whose threads may still be returning from a reply.
  std::optional<HttpListener> http_, metrics_listener_;
  std::optional<RpcListener> rpc_;
  Server server_;
  const Options& options_ = server_.options;
  Log& log_ = server_.log;
  Catalog& catalog_ = server_.repository.catalog();
  const LibraryLogs library_logs_{log_};
  RpcApi rpc_api_{server_};
  Metrics metrics_{server_};
  std::future<void> poll_;
  /// One polls and one drains. They start now, since under a memory cap a later thread may not.
  TaskPool helpers_{2};
};

}  // namespace

void serve(Options options) {
  os::raise_open_file_limit();
  Process(std::move(options)).run();
}

}  // namespace headrace::server

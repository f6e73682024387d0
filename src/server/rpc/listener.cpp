#include "rpc/listener.h"

#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "encoding/utf8.h"
#include "rpc/arrivals.h"
#include "support/deflate.h"
#include "support/files.h"

namespace headrace::server {
namespace {

grpc::StatusCode code_of(Status status) {
  switch (status) {
    case Status::invalid_argument: return grpc::INVALID_ARGUMENT;
    case Status::not_found: return grpc::NOT_FOUND;
    case Status::already_exists: return grpc::ALREADY_EXISTS;
    case Status::forbidden: return grpc::PERMISSION_DENIED;
    case Status::too_large: return grpc::RESOURCE_EXHAUSTED;
    case Status::unavailable: return grpc::UNAVAILABLE;
    case Status::unsupported: return grpc::UNIMPLEMENTED;
    case Status::cancelled: return grpc::CANCELLED;
    default: return grpc::INTERNAL;
  }
}

grpc::Status to_status(const std::optional<Failure>& failure) {
  // The message travels escaped in a trailer, and clients refuse trailers over 8 KiB.
  constexpr size_t kLongest = 2048;
  if (!failure) return grpc::Status::OK;
  return {code_of(failure->status),
          as_utf8(std::string_view(failure->message).substr(0, kLongest))};
}

using Owner = std::shared_ptr<const void>;

void end_loan_to_grpc(void* owner) { delete static_cast<Owner*>(owner); }

grpc::ByteBuffer to_buffer(const Payload& message) {
  constexpr size_t kWorthLending = 4096;
  std::vector<grpc::Slice> slices;
  for (const Bytes& piece : message) {
    if (piece.view.empty()) continue;
    if (piece.view.size() < kWorthLending) {
      slices.emplace_back(piece.view.data(), piece.view.size());
    } else {
      slices.emplace_back(const_cast<char*>(piece.view.data()), piece.view.size(), end_loan_to_grpc,
                          new Owner(piece.owner));
    }
  }
  return {slices.data(), slices.size()};
}

/// gRPC would inflate a message whole before it checked the size, so that is done here. It does not
/// say which messages are compressed, but no request starts as gzip and zlib do: 0x1F is no tag,
/// and 0x78 would be that of a field 15.
std::string to_bytes(grpc::ByteBuffer& buffer, size_t most_bytes) {
  std::vector<grpc::Slice> slices;
  if (!buffer.Dump(&slices).ok()) reject("the message cannot be read");
  std::string bytes;
  bytes.reserve(buffer.Length());
  for (const grpc::Slice& slice : slices)
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  buffer.Clear();
  if (!bytes.starts_with('\x1F') && !bytes.starts_with('\x78')) return bytes;
  return inflated(bytes, most_bytes, "--grpc-max-input-size");
}

/// What the calls of a listener share.
struct RpcService {
  const RpcListener::Handler handler;
  const size_t most_bytes;
  const bool compresses;
  Arrivals arrivals;
  grpc::AsyncGenericService generic = {};
  std::mutex mutex = {};
  std::condition_variable calls_ended = {};
  size_t calls = 0;  ///< Those that may still start an operation, and so need their queue open.
  bool stopping = false;
  std::atomic<size_t> sends = 0;  ///< Writes and finishes that are under way.
};

class GrpcCall;

/// A tag in a completion queue. It keeps its call alive while the operation is under way.
struct Operation {
  GrpcCall& call;
  void (GrpcCall::*completed)(bool ok);
  std::shared_ptr<GrpcCall> hold = {};
};

class GrpcCall final : public Rpc, public std::enable_shared_from_this<GrpcCall> {
 public:
  /// Needs the service's lock.
  static void await_next(RpcService& service, grpc::ServerCompletionQueue& queue) {
    if (service.stopping) return;
    const std::shared_ptr<GrpcCall> call(new GrpcCall(service, queue),
                                         [&service](GrpcCall* unused) {
                                           delete unused;
                                           const std::scoped_lock lock(service.mutex);
                                           --service.calls;
                                           if (service.calls == 0) service.calls_ended.notify_all();
                                         });
    ++service.calls;
    call->context_.AsyncNotifyWhenDone(call->begin(call->ending_));
    service.generic.RequestCall(&call->context_, &call->stream_, &queue, &queue,
                                call->begin(call->starting_));
  }

  GrpcCall(RpcService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {}

  void complete(Operation& operation, bool ok) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<GrpcCall> hold = std::move(operation.hold);
    lock.unlock();
    (this->*operation.completed)(ok);
  }

  const std::string& method() const override { return context_.method(); }
  bool is_cancelled() const override { return cancelled_; }
  bool compresses() const override { return service_.compresses; }

  std::optional<std::string_view> metadata(std::string_view key) const override {
    const auto found = context_.client_metadata().find({key.data(), key.size()});
    if (found == context_.client_metadata().end()) return std::nullopt;
    return std::string_view(found->second.data(), found->second.size());
  }

  void run_in_order(std::function<void()> task, bool is_quick) override {
    std::unique_lock lock(mutex_);
    if (is_quick && tasks_.empty()) {
      lock.unlock();
      return task();
    }
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) schedule_task();
  }

  void read(Reader reader) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    reader_ = std::move(reader);
    traffic_->begin_read();
    stream_.Read(&received_, begin(reading_));
  }

  void write(Payload message, std::function<void()> sent) override {
    std::unique_lock lock(mutex_);
    if (status_) {
      lock.unlock();
      if (sent) sent();
      return;
    }
    outbox_.push_back({std::move(message), std::move(sent)});
    send_next();
  }

  void finish_with(Payload message) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    outbox_.push_back({std::move(message), nullptr});
    status_ = grpc::Status::OK;
    send_next();
  }

  void finish(std::optional<Failure> failure) override {
    const std::scoped_lock lock(mutex_);
    if (status_) return;
    status_ = to_status(failure);
    send_next();
  }

 private:
  struct Outgoing {
    Payload message;  ///< Kept until it is written, since it may count in the budget.
    std::function<void()> sent;
  };

  void* begin(Operation& operation) {
    operation.hold = shared_from_this();
    return &operation;
  }

  /// Needs the lock.
  void send_next() {
    if (sending_ || (outbox_.empty() && !status_)) return;
    sending_ = true;
    ++service_.sends;
    if (outbox_.empty()) return stream_.Finish(*status_, begin(finishing_));
    const Outgoing& next = outbox_.front();
    const grpc::ByteBuffer buffer = to_buffer(next.message);
    traffic_->note_write(buffer.Length());
    if (status_ && status_->ok() && outbox_.size() == 1 && !next.sent) {
      stream_.WriteAndFinish(buffer, {}, *status_, begin(finishing_));
    } else {
      stream_.Write(buffer, begin(writing_));
    }
  }

  /// Needs the lock.
  void schedule_task() {
    alarm_.emplace().Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), begin(working_));
  }

  /// A task keeps its place while it runs, so that no quick one overtakes it.
  void run_task(bool /*ok*/) {
    std::unique_lock lock(mutex_);
    const std::function<void()> task = std::move(tasks_.front());
    lock.unlock();
    task();
    lock.lock();
    tasks_.pop_front();
    if (!tasks_.empty()) schedule_task();
    lock.unlock();
  }

  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (...) {
      finish(current_failure());
    }
  }

  void started(bool ok) {
    {
      const std::scoped_lock lock(service_.mutex);
      await_next(service_, queue_);
    }
    // A call that never starts is never said to end.
    if (!ok) return ending_.hold.reset();
    traffic_.emplace(service_.arrivals, context_.peer(), weak_from_this());
    guarded([this] { service_.handler(shared_from_this()); });
  }

  void received(bool ok) {
    std::unique_lock lock(mutex_);
    const Reader reader = std::exchange(reader_, nullptr);
    grpc::ByteBuffer message;
    message.Swap(&received_);
    traffic_->end_read(ok ? std::optional(message.Length()) : std::nullopt);
    lock.unlock();
    guarded(
        [&] { reader(ok ? std::optional(to_bytes(message, service_.most_bytes)) : std::nullopt); });
  }

  void written(bool /*ok*/) {
    std::unique_lock lock(mutex_);
    const std::function<void()> sent = std::move(outbox_.front().sent);
    outbox_.pop_front();
    sending_ = false;
    send_next();
    lock.unlock();
    if (sent) sent();
    --service_.sends;
  }

  void finished(bool /*ok*/) {
    const std::scoped_lock lock(mutex_);
    outbox_.clear();
    --service_.sends;
  }

  void ended(bool /*ok*/) { cancelled_ = context_.IsCancelled(); }

  RpcService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Operation starting_{*this, &GrpcCall::started}, reading_{*this, &GrpcCall::received},
      writing_{*this, &GrpcCall::written}, finishing_{*this, &GrpcCall::finished},
      ending_{*this, &GrpcCall::ended}, working_{*this, &GrpcCall::run_task};
  std::atomic<bool> cancelled_ = false;
  std::optional<Arrivals::Call> traffic_;  ///< Set once the call has started.

  std::mutex mutex_;
  Reader reader_;
  grpc::ByteBuffer received_;
  std::list<std::function<void()>> tasks_;
  std::optional<grpc::Alarm> alarm_;
  std::deque<Outgoing> outbox_;
  bool sending_ = false;
  std::optional<grpc::Status> status_;
};

void serve_queue(grpc::ServerCompletionQueue& queue) {
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    Operation& operation = *static_cast<Operation*>(tag);
    operation.call.complete(operation, ok);
  }
}

std::shared_ptr<grpc::ServerCredentials> make_credentials(const TlsOptions& tls) {
  if (!tls.enabled) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                 : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_key_cert_pairs.push_back({read_file(tls.key), read_file(tls.certificate)});
  if (tls.mutual) options.pem_root_certs = read_file(tls.client_authority);
  return grpc::SslServerCredentials(options);
}

}  // namespace

class RpcListener::Impl {
 public:
  Impl(const Endpoint& endpoint, const GrpcOptions& options, ByteBudget& budget, Handler handler)
      : service_{std::move(handler),
                 endpoint.max_input_bytes,
                 options.compress_responses,
                 {budget, endpoint.max_input_bytes}} {
    constexpr int kMostCallsOnAConnection = 1024, kCallsAwaited = 16;
    const bool is_bare_ipv6 =
        endpoint.address.find(':') != std::string::npos && !endpoint.address.starts_with('[');
    const std::string address = is_bare_ipv6 ? text("[{}]:{}", endpoint.address, endpoint.port)
                                             : text("{}:{}", endpoint.address, endpoint.port);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, make_credentials(endpoint.tls), &port_);
    builder.RegisterAsyncGenericService(&service_.generic);
    // The last resort, for what arrives between two reviews or escapes their count.
    constexpr size_t kSlack = 512 << 20;
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(budget.limit() + endpoint.max_input_bytes + kSlack));
    builder.SetMaxReceiveMessageSize(static_cast<int>(endpoint.max_input_bytes));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, endpoint.reuse_port ? 1 : 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnAConnection);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 1000 * endpoint.idle_seconds);
    for (const auto& [name, value] : options.arguments) builder.AddChannelArgument(name, value);
    if (options.compress_responses) builder.SetDefaultCompressionLevel(GRPC_COMPRESS_LEVEL_LOW);
    for (int i = 0; i < endpoint.threads; ++i) queues_.push_back(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    if (!server_) reject("cannot listen for gRPC on {}", address);
    service_.arrivals.start(port());

    const std::scoped_lock lock(service_.mutex);
    for (const auto& queue : queues_) {
      for (int i = 0; i < kCallsAwaited; ++i) GrpcCall::await_next(service_, *queue);
      threads_.emplace_back(serve_queue, std::ref(*queue));
    }
  }

  ~Impl() { stop(); }

  uint16_t port() const { return static_cast<uint16_t>(port_); }

  void stop() {
    // Answers get all the time they need; the grace is for connections to say goodbye.
    constexpr auto kGrace = std::chrono::seconds(1);
    while (service_.sends > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::unique_lock lock(service_.mutex);
    if (service_.stopping) return;
    service_.stopping = true;
    lock.unlock();
    server_->Shutdown(std::chrono::system_clock::now() + kGrace);
    lock.lock();
    service_.calls_ended.wait(lock, [this] { return service_.calls == 0; });
    lock.unlock();
    for (const auto& queue : queues_) queue->Shutdown();
    threads_.clear();
  }

 private:
  RpcService service_;
  int port_ = 0;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread> threads_;
};

RpcListener::RpcListener(const Endpoint& endpoint, const GrpcOptions& options, ByteBudget& budget,
                         Handler handler)
    : impl_(std::make_unique<Impl>(endpoint, options, budget, std::move(handler))) {}

RpcListener::~RpcListener() = default;
uint16_t RpcListener::port() const { return impl_->port(); }
void RpcListener::stop() { impl_->stop(); }

}  // namespace headrace::server

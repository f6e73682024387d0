#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "python/connection.h"
#include "python/launch.h"
#include "python/open_requests.h"
#include "python/services.h"

namespace headrace::server::python {

/// One Python process with a model in it. Its calls come one at a time, and each throws what the
/// model raises.
class Worker final : private Connection::Listener {
 public:
  Worker(const Launch& launch, const Host& host);

  /// Gives the configuration as the model's `auto_complete_config` leaves it, if it has one.
  std::optional<std::string> auto_complete(const std::string& config_json);
  /// `config` must outlive this. The process is killed if it is not done by the deadline.
  void initialize(const ModelConfig& config, const std::string& config_json,
                  const Placement& placement, Time deadline = kNever);
  /// Unset if the process had ended before it was given the batch.
  std::optional<std::vector<Response>> execute(std::span<const Request> batch,
                                               Statistics& statistics);
  /// Calls `execute` for each request in turn, and responds to it. Gives how many it has responded
  /// to; the process ended before it came to the rest.
  size_t execute_in_turn(std::span<const Request> requests, Statistics& statistics);
  void finalize();

  // These are for any thread.
  /// Kills it, unless it has no request: then it refuses any, and can still be finalized.
  void abort();
  void kill(Failure why) { connection_.kill(std::move(why)); }
  Duration age() const { return Clock::now() - started_; }
  bool is_quick() const { return is_quick_; }
  size_t resident_bytes() const { return connection_.resident_bytes(); }
  bool has_ended() const { return connection_.has_ended(); }
  Failure ending() { return connection_.ending(); }

 private:
  void received(const Incoming& message) override;
  void tick() override;
  void ended(const Failure& why) override;

  void call(const Payload& message, const std::function<void(const Json&)>& take_reply = nullptr);
  Payload make_call(std::span<const Request> batch, uint64_t key);
  std::optional<Failure> take_reply(const Incoming& reply);
  std::vector<Response> end_call(std::span<const Request> batch,
                                 const std::optional<Failure>& failure, Time start,
                                 const Timing& timing, Statistics& statistics);
  void write_location(JsonWriter& json) const;
  void write_request(Outgoing& message, const Request& request, uint64_t key);

  const Launch launch_;
  const Host& host_;
  Services services_;
  const ModelConfig* config_ = nullptr;
  std::optional<OpenRequests> open_;
  std::atomic<bool> is_initialized_ = false;  ///< Only then may other threads use `open_`.
  std::atomic<bool> is_ending_ = false, is_quick_ = false;
  const Time started_ = Clock::now();
  std::atomic<Time> deadline_ = kNever;
  Connection connection_;
};

}  // namespace headrace::server::python

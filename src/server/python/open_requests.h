#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "python/host.h"
#include "python/message.h"

namespace headrace::server::python {

/// The requests that a Python process has been given and has not finished, each under a key.
class OpenRequests {
 public:
  OpenRequests(const ModelConfig& config, const Host& host, const GpuTensors& gpu_tensors)
      : config_(config), host_(host), gpu_tensors_(gpu_tensors) {}

  /// Begins a call of `execute`, and gives the first of the batch's keys. Keys are consecutive,
  /// also from call to call. The batch must last until `end_call`.
  uint64_t begin_call(std::span<const Request> batch);
  /// The same for a call that the process has been sent already, and that cannot be refused.
  void begin_sent_call(std::span<const Request> batch);
  /// Takes the responses that `execute` returned.
  void take_returned(const Incoming& reply);
  /// With a `failure`, that is the response of each request that has none yet. Without, those
  /// requests stay open.
  std::vector<Response> end_call(const std::optional<Failure>& failure);

  /// Takes a response that came through a response sender.
  void take_sent(const Incoming& message);
  /// Fails the requests that stayed open after their calls.
  void fail_all(const Failure& failure);

  struct Review {
    /// All the keys that nobody waits for, if there are more of them than at the last review.
    std::optional<std::vector<uint64_t>> cancelled;
    std::optional<Failure> hang;  ///< Set if the call has lasted too long.
  };
  Review review();

  /// Refuses all later calls. Tells whether no request is left to answer.
  bool close();
  std::shared_ptr<const Span> trace_of(uint64_t key) const;

 private:
  class Backlog;

  struct Open {
    const Request* request = nullptr;    ///< Null once it is answered.
    std::unique_ptr<Request> kept = {};  ///< A copy of it, for after its call.
    std::optional<Response> returned = {};
    Time started = {};
    bool is_cancelled = false;
    bool is_finished = false;  ///< The model has sent its last response.
    std::shared_ptr<Backlog> backlog = {};
  };

  // These need the lock.
  void add(std::span<const Request> batch);
  bool is_in_call(uint64_t key) const { return key >= first_in_call_; }
  Response read_response(const Incoming& message, const Json& fields, const Request& request) const;
  void answer(Open& open, Response response);
  void cancel(Open& open);

  const ModelConfig& config_;
  const Host& host_;
  const GpuTensors& gpu_tensors_;

  /// Also held while a request is answered, so that its responses never overlap.
  mutable std::mutex mutex_;
  std::map<uint64_t, Open> open_;
  uint64_t first_in_call_ = 1, next_key_ = 1;
  size_t kept_ = 0;  ///< The requests that are still to be answered after their calls.
  Time call_began_ = kNever, call_abandoned_ = kNever;
  bool has_newly_cancelled_ = false, is_closed_ = false;
};

}  // namespace headrace::server::python

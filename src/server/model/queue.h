#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "model/config.h"
#include "model/request.h"

namespace headrace::server {

/// An instance's call for work.
struct Demand {
  Time now;
  bool hurried = false;    ///< Nothing should wait for company.
  bool full_only = false;  ///< Only a batch that could not be better will do.
  bool aborted = false;    ///< No sequence will go on, so none should keep its slot.
  // These matter only where sequences stay on their instances.
  size_t instance = 0;
  std::vector<bool> in_service = {};  ///< Which instances may be given new sequences.
};

struct Work {
  std::vector<Request> batch;
  bool is_in_turn = false;  ///< Each request of `batch` is a batch of its own.
  std::vector<Request> timed_out;
  Time look_again = kNever;  ///< When time alone may change the answer.
};

/// Decides which requests run together, and when. It has no threads, clock or lock of its own.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Moves from `request` unless it throws.
  virtual void admit(Request& request) = 0;
  virtual Work take(const Demand& demand) = 0;
  /// The request that is next in line, if that is known.
  virtual const Request* next() const { return nullptr; }
  /// Gives up the requests that have waited too long.
  virtual std::vector<Request> take_timed_out(Time /*now*/) { return {}; }
  /// No request times out before this.
  virtual Time next_timeout() const { return kNever; }
  /// Gives up the requests that `is_unwanted`, except those of sequences.
  virtual std::vector<Request> take_if(const std::function<bool(const Request&)>& /*is_unwanted*/) {
    return {};
  }
  /// Sees a batch's responses before the clients do. Gives up the requests that were waiting
  /// behind a sequence's start that failed. An `undo` that it sets needs the queue's lock.
  virtual std::vector<Request> settle(std::span<const Request> /*batch*/,
                                      std::span<Response> /*responses*/) {
    return {};
  }
  virtual void supersede(const Restart& /*restart*/) {}

  virtual size_t size() const = 0;
  virtual bool holds(const SequenceId& /*sequence*/) const { return false; }
  virtual bool has_sequences() const { return false; }
};

/// Oldest first within each priority. Without dynamic batching, each request is a batch.
std::unique_ptr<Queue> make_dynamic_queue(const ModelConfig& config, size_t max_size);

/// Keeps each sequence's order and state, and batches across sequences.
std::unique_ptr<Queue> make_sequence_queue(const ModelConfig& config, size_t max_size);

/// Adds the control inputs that a request lacks, and the initial state.
void add_sequence_inputs(const ModelConfig& config, Request& request);

/// Picks a batch from requests offered in the order that they should be served.
class BatchPicker {
 public:
  explicit BatchPicker(const ModelConfig& config) : config_(config) {}

  /// Whether the request joins those picked.
  bool offer(const Request& request);
  /// Whether further offers are pointless.
  bool closed() const;

  /// How many of those picked, from the first on, should run now. May bring `look_again` forward.
  size_t decide(const Demand& demand, Time& look_again) const;

 private:
  const ModelConfig& config_;
  const Request* first_ = nullptr;
  size_t picked_ = 0, passed_over_ = 0;
  size_t preferred_ = 0;  ///< The most of those picked whose rows make a preferred size.
  int64_t rows_ = 0;
  bool full_ = false;
  Time oldest_ = kNever;
};

}  // namespace headrace::server

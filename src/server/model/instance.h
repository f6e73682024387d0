#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/request.h"
#include "model/statistics.h"

namespace headrace::server {

/// What runs a model's batches, one at a time.
class Instance {
 public:
  enum class State : uint8_t {
    ready,
    restarting,
    broken,  ///< It failed to restart, and fails its requests until it succeeds.
  };

  virtual ~Instance() = default;

  virtual State state() const { return State::ready; }

  /// What it takes beyond the model's sessions.
  virtual size_t memory_bytes() const { return 0; }

  /// Gives a response for each request, and never throws. It may instead keep a request and answer
  /// it later, in which case the response `is_deferred`.
  virtual std::vector<Response> run(std::span<const Request> batch, Statistics& statistics) = 0;

  /// Whether its calls are so short that handing each over costs as much as running it.
  virtual bool is_quick() const { return false; }
  /// Only if it `is_quick`: takes several small requests at once, runs each as a batch of its own,
  /// and responds to each as it ends. It never throws.
  virtual void run_in_turn(std::span<const Request> /*requests*/, Statistics& /*statistics*/) {}

  /// Fails what it is running, and all that follows. For any thread.
  virtual void abort() = 0;
};

/// Runs each sample, and throws if one fails.
void warm_up(const ModelConfig& config, std::span<const WarmupSample> samples, Instance& instance);

}  // namespace headrace::server

#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "options.h"
#include "protocol/shared_memory.h"
#include "repository/on_demand.h"
#include "repository/repository.h"
#include "support/byte_budget.h"
#include "support/log.h"
#include "support/metric_registry.h"
#include "support/task_pool.h"
#include "trace/tracer.h"

namespace headrace::server {

/// What the protocols share.
struct Server {
  explicit Server(Options given);

  /// False once a GPU that a model uses can run nothing more, which only a restart mends.
  bool is_live() const;
  bool is_ready() const;

  /// Runs a call that may take long, such as a load, away from the network's threads.
  void run_in_background(std::function<void()> task);

  /// Whether a call that names a model has to go through `on_demand`.
  bool loads_on_demand() const { return options.repository.control == ControlMode::on_demand; }
  /// See `OnDemand::when_loaded`. A shutdown waits for the call.
  void when_loaded(const std::string& model, OnDemand::Call call);

  const Options options;
  Log log;
  ByteBudget pending_bytes;
  MetricRegistry custom_metrics;
  Tracer tracer;
  Repository repository;
  SharedMemory shared_memory;
  std::atomic<bool> leaving = false;   ///< It has been told to stop, and says "not ready".
  std::atomic<bool> draining = false;  ///< It also refuses new work.
  std::atomic<int64_t> inferences_in_flight = 0;
  TaskPool background;
  std::optional<OnDemand> on_demand;
};

/// Unset for an empty text, which stands for the newest version.
std::optional<int64_t> parse_version(std::string_view text);

}  // namespace headrace::server

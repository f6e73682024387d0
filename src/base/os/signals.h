#pragma once

#include <chrono>

namespace headrace::os {

/// Keeps SIGTERM and SIGINT from every thread that starts later, so that this one can wait for
/// them. It also makes a write to a closed socket an error, where it would end the process.
class StopSignals {
 public:
  StopSignals();

  /// Whether one has come, or does within `time`.
  bool arrive_within(std::chrono::nanoseconds time) const;
};

}  // namespace headrace::os

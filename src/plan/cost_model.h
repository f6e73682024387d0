// What a back end tells the planner about the time that its work takes.
#pragma once

#include <algorithm>

namespace headrace::plan {

/// The least that a step must do. Element-wise work counts one operation for each result.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

/// Rough figures, by which steps are spread over lanes. With one lane, they may be left at zero.
struct CostModel {
  int lanes = 1;  ///< How many steps may run side by side, up to `kMostLanes`.
  double microseconds_per_flop = 0;
  double microseconds_per_byte = 0;
  double launch_microseconds = 0;
  /// What a step loses by waiting for a result from another lane.
  double crossing_microseconds = 0;
  /// A step that takes this long fills the device, and gains nothing from running beside others.
  double saturating_microseconds = 0;

  /// Without the launch.
  double microseconds(const Cost& cost) const {
    return std::max(cost.flops * microseconds_per_flop, cost.bytes * microseconds_per_byte);
  }
};

}  // namespace headrace::plan

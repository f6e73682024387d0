#pragma once

#include <array>
#include <vector>

#include "plan/plan.h"

namespace headrace::plan {

/// For each lane, the last of its steps that is certain to have finished; -1 if none is.
using VectorClock = std::array<int, kMostLanes>;
inline constexpr VectorClock kNoSteps = [] {
  VectorClock clock;
  clock.fill(-1);
  return clock;
}();

/// Spreads independent steps over the back end's lanes, if that promises to be faster. Returns the
/// clock at the start of each step, or nothing if the Plan stays on one lane.
std::vector<VectorClock> assign_lanes(const ir::Program& program, Plan& plan,
                                      const CostModel& costs);

}  // namespace headrace::plan

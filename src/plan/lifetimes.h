#pragma once

#include <vector>

#include "plan/lanes.h"

namespace headrace::plan {

/// A stretch of the arena from its first write to its last use, in steps of the Plan. It holds one
/// scratch buffer, and then each that a step writes in place of the one before.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
  VectorClock before_writes =
      {};  ///< What has finished when any of its first buffer's writers starts.
  VectorClock last_on_lane = {};
};

struct Lifetimes {
  std::vector<Lifetime> all;   ///< In order of their first step.
  std::vector<int> of_buffer;  ///< -1 if it is not scratch, or is never written.
};

/// `clocks` are from `assign_lanes`.
Lifetimes find_lifetimes(const ir::Program& program, const Plan& plan,
                         const std::vector<VectorClock>& clocks);

}  // namespace headrace::plan

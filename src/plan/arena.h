#pragma once

#include <vector>

#include "plan/lanes.h"

namespace headrace::plan {

/// Gives each scratch buffer its offset, from its lifetime. `clocks` are from `assign_lanes`.
void place_buffers(const ir::Program& program, const std::vector<VectorClock>& clocks, Plan& plan);

}  // namespace headrace::plan

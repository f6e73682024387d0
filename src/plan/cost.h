#pragma once

#include "plan/plan.h"

namespace headrace::plan {

/// The least that a step must do. Element-wise work counts one operation for each result.
struct Cost {
  double flops = 0;
  double bytes = 0;

  /// A rough time on a large GPU, without that of the launch.
  double gpu_microseconds() const;
};

Cost cost_of(const ir::Program& program, const Plan& plan, const PlannedStep& planned);

}  // namespace headrace::plan

#pragma once

#include "plan/plan.h"

namespace headrace::plan {

Cost cost_of(const ir::Program& program, const Plan& plan, const PlannedStep& planned);

}  // namespace headrace::plan

#pragma once

#include <vector>

#include "ir/program.h"

namespace headrace::passes {

/// Rewrites a formula, and the layouts of the operands it reads, over as few axes as it can have.
/// With `keep_columns`, the last axis stays as it is. At least one axis is left.
void coalesce(ir::Formula& formula, std::vector<ir::Operand>& operands, bool keep_columns);

/// Makes `axis` the last axis of a formula and of the operands it reads.
void move_to_columns(ir::Formula& formula, std::vector<ir::Operand>& operands, int axis);

}  // namespace headrace::passes

#pragma once

#include "ir/program.h"

namespace headrace::passes {

/// Rewrites a step's formulas, and the layouts that they read and write, over as few axes as they
/// can have, and with the columns that `ir::Step` asks for. At least one axis is left.
void coalesce(ir::Step& step);

}  // namespace headrace::passes

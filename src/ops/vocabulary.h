// What operators are written with: `Node`, formulas and opaque steps.
#pragma once

#include "lower/formulas.h"
#include "lower/node.h"

namespace headrace::ops {

using namespace lower;

}  // namespace headrace::ops

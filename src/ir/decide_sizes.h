// Shape arithmetic that Dims can do only once a guard has settled something. Each function returns
// no value where it does not apply.
#pragma once

#include <span>

#include "ir/value.h"

namespace headrace::ir {

/// A comparison, quotient or remainder of known sizes.
Value decide_map(MapOp op, std::span<const Value> operands);

/// Float arithmetic on sizes, such as `ceil(height / 7)`, cast back to integers.
Value decide_cast(const Value& x, DType dtype);

/// Makes a result of arithmetic on sizes wrap as its type does. Other values pass unchanged.
Value wrapped(Value value);

}  // namespace headrace::ir

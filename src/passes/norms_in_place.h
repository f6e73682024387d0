#pragma once

#include "passes/rewrite.h"

namespace headrace::passes {

/// If `value` is an instance or group norm of a large image in NHWC: the same as
/// reductions and a map that read it as it lies. Otherwise no value.
Value normalized_in_place(const Value& value);

}  // namespace headrace::passes

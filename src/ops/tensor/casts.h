#pragma once

#include "ops/vocabulary.h"

namespace headrace::ops {

/// A cast between any two element types, rounded as the node's attributes say.
Value cast_to(const Node& node, Value x, DType dtype);

}  // namespace headrace::ops

// What Resize and GridSample share.
#pragma once

#include "ir/value.h"

namespace headrace::ops {

/// The weight of a sample at `distance` in linear interpolation.
ir::Value linear_weight(const ir::Value& distance);

/// The same for Keys' cubic, whose slope at distance 1 is `a`.
ir::Value cubic_weight(const ir::Value& distance, double a);

}  // namespace headrace::ops

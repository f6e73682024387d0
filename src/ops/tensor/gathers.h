#pragma once

#include <cstdint>

#include "ir/value.h"

namespace headrace::ops {

/// The elements of `data` that `indices` pick along `axis`. On other axes, `data` may be longer.
ir::Value gather_elements(ir::Value data, const ir::Value& indices, int axis);

/// The slices of `data` that the tuples along the last axis of `indices` name.
ir::Value gather_tuples(const ir::Value& data, const ir::Value& indices, int64_t batch_dims);

}  // namespace headrace::ops

// Element-wise operations on arrays of any type but the half types.
#pragma once

#include "cpu/simd/routines.h"

namespace headrace::cpu {

using simd::MapFunction;

/// `dtype` is that of the last operand. `op` is not `cast`.
MapFunction map_function(ir::MapOp op, DType dtype);

MapFunction cast_function(DType from, DType to);

/// From float32 to float32, through a half type.
MapFunction rounding_function(DType half);

}  // namespace headrace::cpu

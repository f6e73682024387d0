// What the operators on quantized tensors share.
#pragma once

#include "ir/quantized.h"

namespace headrace::ops {

using ir::for_each_position;
using ir::packed;
using ir::unpacked;

/// The `accuracy_level` at which com.microsoft's matmuls may round their input to int8.
inline constexpr int64_t kInt8Accuracy = 4;

/// `round(x / scale) + zero_point`, saturated to the type of the zero point.
ir::Value quantized(const ir::Value& x, const ir::Value& scale, const ir::Value& zero_point);

/// `(values - zero_point) * scale` as float32. The zero point may be no value.
ir::Value dequantized(const ir::Value& values, const ir::Value& scale, const ir::Value& zero_point);

struct Quantized {
  ir::Value values;
  ir::Value scale;
  ir::Value zero_point;
};

/// `x` as uint8, over its own range.
Quantized dynamically_quantized(const ir::Value& x);

/// The float32 matmul. The parameters of `a` are for all of it or each row, those of `b` for all
/// or each column.
ir::Value quantized_matmul(const Quantized& a, const Quantized& b);

}  // namespace headrace::ops

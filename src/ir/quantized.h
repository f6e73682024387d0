// Quantizing, and matmuls of quantized operands, for the operators that state them and the pass
// that finds them.
#pragma once

#include <cstdint>

#include "ir/value.h"

namespace headrace::ir {

/// `MapOp::quantize` of float32. The zero point is int8 or uint8, and gives the result its type.
Value quantize(const Value& x, const Value& scale, const Value& zero_point);

/// The integers `values - zero_point`.
struct Centred {
  Value values;  ///< int8 or uint8.
  /// Integers that broadcast to `values` and do not vary along K. May be no value.
  Value zero_point = {};
};

/// The exact int32 matmul. Each operand has at least two axes.
Value integer_matmul(const Centred& a, const Centred& b);

/// The exact int32 convolution. `x` has one zero point, and the weights one, or one for each
/// filter.
Value integer_conv(const Centred& x, const Centred& weights, const Conv& conv,
                   const Shape& positions);

/// Constant block-quantized weights, as `BlockMatMul` describes them. Zero points broadcast to the
/// scales.
struct BlockWeights {
  BlockMatMul format;
  Value values;
  Value scales;
  Value zero_points;
};

/// `x [..., K]` times the weights.
Value block_matmul(const Value& x, const BlockWeights& weights);

/// `x` with zeros after its end, until its constant `axis` is a multiple of `multiple`.
Value padded_to_multiple(const Value& x, int axis, int64_t multiple);

/// `lines [N, words * word]` as `[ceil(N / count), words, count, word]`: a word of each of `count`
/// lines in turn, which is how kernels read the constants of a `BlockMatMul`.
Value interleaved(const Value& lines, int64_t count, int64_t word);

}  // namespace headrace::ir

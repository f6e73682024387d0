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

/// The float32 weights, as `[..., N, k_size]`.
Value dequantized_weights(const BlockWeights& weights, const Dim& k_size);

/// `BlockMatMul::levels` as a constant.
Value levels_of(const BlockMatMul& format);

/// `GroupedMatMul`, for any weights: those that are not constant are all multiplied. A choice out
/// of range is an error.
Value grouped_matmul(const Value& x, const Value& choices, const Value& weights);
Value grouped_matmul(const Value& x, const Value& choices, const BlockWeights& weights);

/// The first `count` quantized values that the last axis of `bytes` holds, lowest bits first.
Value unpacked(const Value& bytes, int bits, const Dim& count);
/// The reverse, for values of 4 or 8 bits that fill their bytes.
Value packed(const Value& values, int bits);

/// One of `parameters` for each of `count` positions along `axis`, which come in blocks.
Value for_each_position(const Value& parameters, int axis, int64_t block, const Dim& count);

/// `x` with zeros after its end, until its constant `axis` is a multiple of `multiple`.
Value padded_to_multiple(const Value& x, int axis, int64_t multiple);

/// `lines [N, words * word]` as `[ceil(N / count), words, count, word]`: a word of each of `count`
/// lines in turn, which is how kernels read the constants of a `BlockMatMul`.
Value interleaved(const Value& lines, int64_t count, int64_t word);

}  // namespace headrace::ir

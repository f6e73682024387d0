// Kernels multiply uint8 by int8, which is what processors do fastest. The other signs and the zero
// points are arithmetic around that matmul, most of which is constant.
#include "ir/quantized.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/fail.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

/// Sums of this many products of centred int8 are exact in float32.
constexpr int64_t kMostExactTerms = 256;

bool is_zero(const Value& x) {
  return x.is_constant() &&
         std::ranges::all_of(to_integers(evaluate(x)), [](int64_t n) { return n == 0; });
}

/// The same integers quantized as `dtype`. The zero point is int32, or no value if it is zero.
Centred recoded(Centred x, DType dtype) {
  if (x.values.dtype() != DType::u8 && x.values.dtype() != DType::i8) {
    fail(ErrorKind::invalid_model, "an operand is {}, but must be int8 or uint8", x.values.dtype());
  }
  x.zero_point = x.zero_point ? cast(x.zero_point, DType::i32) : integer_scalar(0, DType::i32);
  if (x.values.dtype() != dtype) {
    const int64_t shift = dtype == DType::u8 ? 128 : -128;
    x.values = map(MapOp::bit_xor, {cast(x.values, dtype), integer_scalar(shift, dtype)});
    x.zero_point = x.zero_point + integer_scalar(shift, DType::i32);
  }
  if (is_zero(x.zero_point)) x.zero_point = {};
  return x;
}

Value as_integers(const Centred& x) {
  const Value values = cast(x.values, DType::i32);
  return x.zero_point ? values - cast(x.zero_point, DType::i32) : values;
}

template <class T>
Tensor sum_columns(const Tensor& matrix) {
  const int64_t columns = matrix.shape()[1];
  Tensor totals(DType::i32, {1, columns});
  const std::span<uint32_t> sums = totals.elements<uint32_t>();
  std::ranges::fill(sums, 0);
  const T* row = matrix.elements<const T>().data();
  for (int64_t k = 0; k < matrix.shape()[0]; ++k, row += columns)
    std::transform(sums.begin(), sums.end(), row, sums.begin(), std::plus<uint32_t>());
  return totals;
}

// The reference loops would widen all of a model's weights first, which is most of its loading.
Value column_totals(const Centred& x) {
  if (!x.values.is_constant() || x.values.rank() != 2)
    return reduce(ReduceOp::sum, as_integers(x), {x.values.rank() - 2});
  const Tensor matrix = evaluate(x.values);
  Value totals = constant(matrix.dtype() == DType::i8 ? sum_columns<int8_t>(matrix)
                                                      : sum_columns<uint8_t>(matrix));
  if (!x.zero_point) return totals;
  return totals - cast(x.zero_point, DType::i32) * integer_scalar(matrix.shape()[0], DType::i32);
}

Value ones(const Shape& shape) { return broadcast_to(integer_scalar(1, DType::i8), shape); }

Value border(const Value& x, int axis, const Dim& size, const Value& fill) {
  Shape shape = x.shape();
  shape[axis] = size;
  return broadcast_to(fill, shape);
}

/// `x` with the window's padding written out as `fill`, which leaves the window with none.
Value with_padding(Value x, const Value& fill, Window& window, const Shape& positions) {
  for (int i = 0; i < std::ssize(positions); ++i) {
    const Dim before = std::exchange(window.pads[i], 0);
    const Dim reach =
        (positions[i] - 1) * window.strides[i] + (window.size[i] - 1) * window.dilations[i] + 1;
    const Dim after = max(reach - before - x.dim(1 + i), 0);
    x = concat({border(x, 1 + i, before, fill), x, border(x, 1 + i, after, fill)}, 1 + i);
  }
  return x;
}

/// `by_group [..., groups]`, repeated for each of its group's `filters`.
Value for_each_filter(const Value& by_group, const Dim& filters) {
  Shape shape = by_group.shape();
  if (shape.back().is(1)) return by_group;
  shape.push_back(floor_div(filters, shape.back()));
  const int rank = by_group.rank();
  return merge_axes(broadcast_to(unsqueeze(by_group, rank), shape), rank - 1, rank + 1);
}

bool suits_grouped_matmul(const Value& x, const std::vector<Value>& weights) {
  return accumulation_type(x.dtype()) == DType::f32 && !weights[0].element_count().is(0) &&
         std::ranges::all_of(weights, &Value::is_constant);
}

Value apply_grouped(const GroupedMatMul& primitive, const Value& x, const Value& choices,
                    std::vector<Value> operands) {
  const Dim matrices = operands[0].dim(0);
  const Shape shape{choices.dim(0), choices.dim(1), operands[0].dim(1)};
  const bool is_in_range = choices.is<ArgSort>() && same(choices.input(0).dim(1), matrices);
  operands.insert(operands.begin(), {reshape(x, {x.dim(0), x.dim(1), x.dim(2).specialize()}),
                                     is_in_range ? choices : take(iota(matrices), choices, 0)});
  return apply(primitive, std::move(operands), x.dtype(), shape);
}

}  // namespace

Value quantize(const Value& x, const Value& scale, const Value& zero_point) {
  const Shape shape =
      broadcast_shapes(broadcast_shapes(x.shape(), scale.shape()), zero_point.shape());
  std::vector<Value> operands{x, scale, cast(zero_point, DType::f32)};
  for (Value& operand : operands) {
    expect(operand.dtype() == DType::f32, "float32 to quantize");
    operand = broadcast_to(operand, shape);
  }
  return apply(Map{MapOp::quantize}, std::move(operands), zero_point.dtype(), shape);
}

Value integer_matmul(const Centred& a, const Centred& b) {
  const Centred left = recoded(a, DType::u8);
  const Centred right = recoded(b, DType::i8);
  Value sums = int8_matmul(left.values, right.values);
  if (left.zero_point) sums = sums - left.zero_point * column_totals(b);
  if (right.zero_point) {
    sums = sums - right.zero_point * int8_matmul(left.values, ones({left.values.dim(-1), 1}));
  }
  return sums;
}

Value integer_conv(const Centred& x, const Centred& weights, const Conv& conv,
                   const Shape& positions) {
  const Centred image = recoded(x, DType::u8);
  const Centred filters = recoded(weights, DType::i8);
  Shape shape = filters.values.shape();
  Window window = conv.window;
  // A depthwise convolution has no sum across channels for integer instructions to speed up.
  if (conv.groups > 1 && shape.back().is(1) && count_elements(window.size) <= kMostExactTerms) {
    const auto exact = [](const Centred& y) { return cast(as_integers(y), DType::f32); };
    return cast(ir::conv(exact(x), exact(weights), window, conv.groups, positions), DType::i32);
  }
  Value pixels = image.values;
  if (image.zero_point) {
    const Value fill = reshape(cast(image.zero_point, DType::u8), {});
    pixels = with_padding(pixels, fill, window, positions);
  }
  Value sums = int8_conv(pixels, filters.values, window, conv.groups, positions);
  const auto flat = [](const Value& y) { return merge_axes(y, 0, y.rank()); };
  if (image.zero_point) {
    const Value lines = merge_axes(as_integers(filters), 1, filters.values.rank());
    sums = sums - flat(image.zero_point) * flat(reduce(ReduceOp::sum, lines, {1}));
  }
  if (filters.zero_point) {
    shape.front() = conv.groups;
    const Value totals = int8_conv(pixels, ones(shape), window, conv.groups, positions);
    sums = sums - flat(filters.zero_point) * for_each_filter(totals, sums.dim(-1));
  }
  return sums;
}

Value block_matmul(const Value& x, const BlockWeights& weights) {
  const auto& [format, values, scales, zero_points] = weights;
  const Value rows = merge_axes(x, 0, x.rank() - 1);
  const Value zeros = broadcast_to(cast(zero_points, scales.dtype()), scales.shape());
  Shape shape = x.shape();
  shape.back() = values.dim(0);
  return reshape(
      apply(format, {rows, values, scales, zeros}, x.dtype(), {rows.dim(0), values.dim(0)}), shape);
}

Value dequantized_weights(const BlockWeights& weights, const Dim& k_size) {
  const auto& [format, values, scales, zero_points] = weights;
  const int last = values.rank() - 1;
  Value bytes = values;
  if (format.is_high_first)
    bytes = values * 16 + map(MapOp::shift_right, {values, integer_scalar(4, DType::u8)});
  const Value quantized = unpacked(bytes, format.bits, k_size);
  const Value steps =
      format.levels.empty() ? cast(quantized, DType::f32) : take(levels_of(format), quantized, 0);
  const auto spread = [&](const Value& by_block) {
    const Value wide = broadcast_to(cast(by_block, DType::f32), scales.shape());
    return for_each_position(wide, last, weights.format.block, k_size);
  };
  return (uniform_number(zero_points) == 0 ? steps : steps - spread(zero_points)) * spread(scales);
}

Value levels_of(const BlockMatMul& format) {
  return constant(from_reals(DType::f32, {std::ssize(format.levels)},
                             std::vector<double>(format.levels.begin(), format.levels.end())));
}

Value grouped_matmul(const Value& x, const Value& choices, const Value& weights) {
  if (suits_grouped_matmul(x, {weights}) && weights.dtype() == x.dtype() &&
      weights.dim(2) == x.dim(2))
    return apply_grouped({}, x, choices, {weights});
  const Value all = matmul(unsqueeze(merge_axes(x, 0, 2), 0), permute(weights, {0, 2, 1}));
  const Value by_row = reshape(move_axis(all, 0, 2), {x.dim(0), x.dim(1), all.dim(2), all.dim(0)});
  return gather(by_row, {unsqueeze(choices, 2)});
}

Value grouped_matmul(const Value& x, const Value& choices, const BlockWeights& weights) {
  const auto& [format, values, scales, zero_points] = weights;
  const Value zeros = broadcast_to(cast(zero_points, scales.dtype()), scales.shape());
  if (suits_grouped_matmul(x, {values, scales, zeros}) && scales.dtype() != DType::f64)
    return apply_grouped({format}, x, choices, {values, scales, zeros});
  return grouped_matmul(x, choices, cast(dequantized_weights(weights, x.dim(2)), x.dtype()));
}

Value unpacked(const Value& bytes, int bits, const Dim& count) {
  const int last = bytes.rank() - 1;
  const Value shifts = cast(iota(8 / bits) * bits, DType::u8);
  const Value shifted = map(MapOp::shift_right, {unsqueeze(bytes, last + 1), shifts});
  const Value values = map(MapOp::bit_and, {shifted, integer_scalar((1 << bits) - 1, DType::u8)});
  return slice(bits == 8 ? bytes : merge_axes(values, last, last + 2), last, 0, count);
}

Value packed(const Value& values, int bits) {
  if (bits == 8) return values;
  const int last = values.rank() - 1;
  const Dim pairs = floor_div(values.dim(last), 2);
  return slice(values, last, 0, pairs, 2) + slice(values, last, 1, pairs, 2) * 16;
}

Value for_each_position(const Value& parameters, int axis, int64_t block, const Dim& count) {
  Shape shape = parameters.shape();
  shape.insert(shape.begin() + axis + 1, block);
  const Value repeated = broadcast_to(unsqueeze(parameters, axis + 1), shape);
  return slice(merge_axes(repeated, axis, axis + 2), axis, 0, count);
}

Value padded_to_multiple(const Value& x, int axis, int64_t multiple) {
  const int64_t size = x.dim(axis).sample();
  return concat({x, border(x, axis, round_up(size, multiple) - size, scalar(0, x.dtype()))}, axis);
}

Value interleaved(const Value& lines, int64_t count, int64_t word) {
  const Value whole = padded_to_multiple(lines, 0, count);
  const Shape split{floor_div(whole.dim(0), count), count, floor_div(whole.dim(1), word), word};
  return permute(reshape(whole, split), {0, 2, 1, 3});
}

}  // namespace headrace::ir

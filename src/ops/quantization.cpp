// Linear quantization. Integer products are exact.
#include <array>

#include "ops/convolutions.h"
#include "ops/operators.h"
#include "ops/small_types.h"

namespace headrace::ops {
namespace {

/// A scale or zero point for the whole of `x`, for each position along `axis`, or for each block.
Value aligned(const Node& node, const Value& parameter, const Value& x) {
  const bool blocked = node.int_attr("block_size", 0) != 0;
  if (!blocked && parameter.element_count() == 1) return as_scalar(parameter);
  const int axis = node.axis_attr("axis", x.rank(), 1);
  if (!blocked) return broadcast_to(with_rank(parameter, x.rank() - axis), x.shape());
  const int64_t block = node.count_attr("block_size");
  if (parameter.rank() != x.rank() || parameter.dim(axis) != ceil_div(x.dim(axis), block)) {
    fail(ErrorKind::invalid_argument,
         "a parameter of shape {} does not fit blocks of {} in shape {}", parameter.shape(), block,
         x.shape());
  }
  return broadcast_to(slice(repeat(parameter, axis, block), axis, 0, x.dim(axis)), x.shape());
}

/// `round(scaled) + zero_point`, saturated to the type of the zero point.
Value quantized(const Value& scaled, const Value& zero_point) {
  if (!is_integer(zero_point.dtype())) {
    fail(ErrorKind::invalid_model, "cannot quantize to {}", zero_point.dtype());
  }
  const Value rounded = map(MapOp::round, {widened(scaled)});
  return saturating_cast(rounded + cast(zero_point, rounded.dtype()), zero_point.dtype());
}

Value centred(const Value& x, const Value& zero_point) {
  return zero_point ? cast(x, DType::i32) - cast(zero_point, DType::i32) : cast(x, DType::i32);
}

Value lower_quantize(const Node& node) {
  const Value x = node.input(0), scale = node.numbers(1);
  const Value given = node.has_input(2) ? node.numbers(2) : Value();
  const DType dtype =
      given ? node.any_input(2).dtype() : node.any_type_attr("output_dtype", DType::u8);
  const DType precision =
      node.type_attr("precision", is_float(scale.dtype()) ? scale.dtype() : DType::f32);
  const Value scaled = cast(x, precision) / cast(aligned(node, scale, x), precision);
  if (!is_small(dtype))
    return quantized(scaled, given ? aligned(node, given, x) : ir::scalar(0, dtype));

  const auto shifted = [&](const Value& steps) {
    return given ? steps + cast(aligned(node, given, x), steps.dtype()) : steps;
  };
  if (!is_small_integer(dtype)) {
    return encoded(shifted(widened(scaled)), dtype, {node.flag_attr("saturate", true)});
  }
  const Value steps = shifted(map(MapOp::round, {widened(scaled)}));
  const int count = 1 << bits_of(dtype), lowest = is_unsigned(storage_type(dtype)) ? 0 : -count / 2;
  return encoded(clamp(steps, like(steps, lowest), like(steps, lowest + count - 1)), dtype);
}

Value lower_dequantize(const Node& node) {
  const Value x = node.numbers(0), scale = node.numbers(1);
  const Value zero_point = node.has_input(2) ? aligned(node, node.numbers(2), x) : Value();
  Value steps = x;
  if (!is_float(x.dtype())) {
    steps = centred(x, zero_point);
  } else if (zero_point) {
    steps = x - zero_point;
  }
  return cast(cast(steps, DType::f32) * cast(aligned(node, scale, x), DType::f32),
              node.type_attr("output_dtype", scale.dtype()));
}

Values lower_dynamic_quantize(const Node& node) {
  const Value &x = node.input(0), zero = like(x, 0);
  const Value lowest = minimum(as_scalar(reduce(ReduceOp::minimum, flattened(x), {0})), zero);
  const Value highest = maximum(as_scalar(reduce(ReduceOp::maximum, flattened(x), {0})), zero);
  const Value scale = select(equal(lowest, highest), like(x, 1), (highest - lowest) / 255);
  const Value zero_point = saturating_cast(map(MapOp::round, {-lowest / scale}), DType::u8);
  return {quantized(x / scale, zero_point), scale, zero_point};
}

/// A parameter of a left-hand matrix, where a vector runs along the rows.
Value by_row(const Value& parameter) {
  if (!parameter || parameter.rank() != 1) return parameter;
  return parameter.element_count() == 1 ? as_scalar(parameter) : unsqueeze(parameter, 1);
}

Value integer_product(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero) {
  return matmul(centred(a, by_row(a_zero)), centred(b, b_zero));
}

Value lower_matmul_integer(const Node& node) {
  return integer_product(node.input(0), node.optional_input(2), node.input(1),
                         node.optional_input(3));
}

Value requantized(const Value& sums, const Value& a_scale, const Value& b_scale, const Node& node) {
  const Value scale = widened(a_scale) * widened(b_scale) / widened(as_scalar(node.input(6)));
  return quantized(cast(sums, scale.dtype()) * scale, as_scalar(node.input(7)));
}

Value lower_quantized_matmul(const Node& node) {
  const Value sums = integer_product(node.input(0), node.input(2), node.input(3), node.input(5));
  return requantized(sums, by_row(node.input(1)), node.input(4), node);
}

// Convolutions take floats, and float64 holds every sum exactly.
Value integer_conv(const Node& node, const Value& x_zero, const Value& w, const Value& w_zero) {
  const Value x = centred(node.input(0), x_zero ? as_scalar(x_zero) : Value());
  const Value weights = centred(w, w_zero ? with_rank(flattened(w_zero), w.rank()) : Value());
  return cast(channels_first(convolve(node, cast(x, DType::f64), cast(weights, DType::f64))),
              DType::i32);
}

Value lower_conv_integer(const Node& node) {
  return integer_conv(node, node.optional_input(2), node.input(1), node.optional_input(3));
}

Value lower_quantized_conv(const Node& node) {
  Value sums = integer_conv(node, node.input(2), node.input(3), node.input(5));
  if (const Value bias = node.optional_input(8)) sums = sums + per_channel(bias, sums);
  return requantized(sums, as_scalar(node.input(1)),
                     with_rank(flattened(node.input(4)), sums.rank() - 1), node);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ConvInteger", lower_conv_integer, 4, kConvAttributes},
    {"DequantizeLinear", lower_dequantize, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize},
    {"MatMulInteger", lower_matmul_integer, 4},
    {"QLinearConv", lower_quantized_conv, 9, kConvAttributes},
    {"QLinearMatMul", lower_quantized_matmul, 8},
    {"QuantizeLinear", lower_quantize, 3, "axis block_size output_dtype precision saturate"},
});

}  // namespace

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace headrace::ops

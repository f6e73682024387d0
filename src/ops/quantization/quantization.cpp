// Linear quantization.
#include "ops/quantization/quantization.h"

#include <array>

#include "ir/simplify.h"
#include "lower/small_types.h"
#include "ops/families.h"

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

Value lower_quantize(const Node& node) {
  const Value& x = node.input(0);
  const Value scale = node.numbers(1);
  const Value given = node.has_input(2) ? node.numbers(2) : Value();
  const DType dtype =
      given ? node.any_input(2).dtype() : node.any_type_attr("output_dtype", DType::u8);
  const DType precision =
      node.type_attr("precision", is_float(scale.dtype()) ? scale.dtype() : DType::f32);
  const Value reals = cast(x, precision);
  const Value step = cast(aligned(node, scale, x), precision);
  if (!is_small(dtype))
    return quantized(reals, step, given ? aligned(node, given, x) : ir::scalar(0, dtype));

  const Value scaled = reals / step;
  const auto shifted = [&](const Value& steps) {
    return given ? steps + cast(aligned(node, given, x), steps.dtype()) : steps;
  };
  if (!is_small_integer(dtype)) {
    return encoded(shifted(widened(scaled)), dtype, {node.flag_attr("saturate", true)});
  }
  const Value steps = shifted(map(MapOp::round, {widened(scaled)}));
  const int count = 1 << bits_of(dtype);
  const int lowest = is_unsigned(storage_type(dtype)) ? 0 : -count / 2;
  return encoded(clamp(steps, like(steps, lowest), like(steps, lowest + count - 1)), dtype);
}

Value lower_dequantize(const Node& node) {
  const Value x = node.numbers(0), scale = node.numbers(1);
  const Value zero_point = node.has_input(2) ? aligned(node, node.numbers(2), x) : Value();
  return cast(dequantized(x, aligned(node, scale, x), zero_point),
              node.type_attr("output_dtype", scale.dtype()));
}

Values lower_dynamic_quantize(const Node& node) {
  const auto [values, scale, zero_point] = dynamically_quantized(node.input(0));
  return {values, scale, zero_point};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizeLinear", lower_dequantize, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize},
    {"QuantizeLinear", lower_quantize, 3, "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", lower_dequantize, 3, "axis"},
    {"com.microsoft.QuantizeLinear", lower_quantize, 3, "axis"},
});

}  // namespace

Value quantized(const Value& x, const Value& scale, const Value& zero_point) {
  if (!is_integer(zero_point.dtype())) {
    fail(ErrorKind::invalid_model, "cannot quantize to {}", zero_point.dtype());
  }
  const bool is_int8 = size_of(zero_point.dtype()) == 1;
  if (is_int8 && x.dtype() == DType::f32 && scale.dtype() == DType::f32)
    return ir::quantize(x, scale, zero_point);
  // The quotient is rounded to its own type first.
  const Value scaled = widened(x / scale);
  if (is_int8 && scaled.dtype() == DType::f32)
    return ir::quantize(scaled, like(scaled, 1), zero_point);
  const Value rounded = map(MapOp::round, {scaled});
  const Value shift = uniform_number(zero_point) == 0 ? Value() : cast(zero_point, rounded.dtype());
  return saturating_cast(plus_optional(rounded, shift), zero_point.dtype());
}

Value dequantized(const Value& values, const Value& scale, const Value& zero_point) {
  const DType exact = is_float(values.dtype()) ? values.dtype() : DType::i32;
  const Value steps =
      zero_point ? cast(values, exact) - cast(zero_point, exact) : cast(values, exact);
  return cast(steps, DType::f32) * cast(scale, DType::f32);
}

Quantized dynamically_quantized(const Value& x) {
  const auto extreme = [&](ReduceOp op) { return as_scalar(reduce(op, flattened(x), {0})); };
  const Value lowest = minimum(extreme(ReduceOp::minimum), like(x, 0));
  const Value highest = maximum(extreme(ReduceOp::maximum), like(x, 0));
  const Value scale = select(equal(lowest, highest), like(x, 1), (highest - lowest) / 255);
  const Value zero_point = quantized(-lowest, scale, ir::scalar(0, DType::u8));
  return {quantized(x, scale, zero_point), scale, zero_point};
}

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace headrace::ops

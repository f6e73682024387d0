// Matmuls and convolutions of quantized tensors. Their integer sums are exact.
#include <algorithm>
#include <array>

#include "lower/small_types.h"
#include "ops/families.h"
#include "ops/nn/convolutions.h"
#include "ops/nn/window.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// A scale or a zero point of `matrix`, made to broadcast with it and so with a matmul. `summed`
/// is the axis that the matmul sums over, counted from the end; a vector runs along the other.
Value aligned(const Value& parameter, const Value& matrix, int summed) {
  if (!parameter) return {};
  if (parameter.element_count() == 1) return as_scalar(parameter);
  Value result = parameter.rank() == 1 ? unsqueeze(parameter, summed + 2) : parameter;
  Shape limit = matrix.shape();
  if (matrix.rank() > 1) limit.end()[summed] = 1;
  broadcast_to(result, limit);  // Throws unless it fits.
  return result;
}

Value integer_sums(const ir::Centred& a, const ir::Centred& b) {
  require_rank(a.values, "A", 1);
  require_rank(b.values, "B", 1);
  const Value left = a.values.rank() == 1 ? unsqueeze(a.values, 0) : a.values;
  const Value right = b.values.rank() == 1 ? unsqueeze(b.values, 1) : b.values;
  return ir::integer_matmul({left, aligned(a.zero_point, left, -1)},
                            {right, aligned(b.zero_point, right, -2)});
}

/// Without the axes that a vector was given to make it a matrix.
Value as_numpy_gives(Value product, const Value& a, const Value& b) {
  if (a.rank() == 1) product = squeeze(product, product.rank() - 2);
  return b.rank() == 1 ? squeeze(product, product.rank() - 1) : product;
}

Value sums_of(const Quantized& a, const Quantized& b) {
  return integer_sums({a.values, a.zero_point}, {b.values, b.zero_point});
}

Value scale_of(const Quantized& a, const Quantized& b) {
  return widened(aligned(a.scale, a.values, -1)) * widened(aligned(b.scale, b.values, -2));
}

/// The operand whose values, scale and zero point are the inputs from `first` on.
Quantized operand_at(const Node& node, size_t first) {
  return {node.input(first), node.input(first + 1), node.optional_input(first + 2)};
}

/// `sums * scale`, quantized by the scale and the zero point that are the inputs from `first` on.
Value requantized(const Value& sums, const Value& scale, const Node& node, size_t first) {
  const Value ratio = scale / widened(as_scalar(node.input(first)));
  return quantized(cast(sums, ratio.dtype()) * ratio, like(ratio, 1),
                   as_scalar(node.input(first + 1)));
}

Value lower_matmul_integer(const Node& node) {
  const Value &a = node.input(0), &b = node.input(1);
  return as_numpy_gives(integer_sums({a, node.optional_input(2)}, {b, node.optional_input(3)}), a,
                        b);
}

// Where any operand is an 8-bit float, there are no exact integer sums to keep.
Value float_quantized_matmul(const Node& node) {
  const auto real = [&](size_t index) { return cast(node.numbers(index), DType::f32); };
  const auto by_row = [&](size_t index) {
    return real(index).rank() == 1 ? unsqueeze(real(index), 1) : real(index);
  };
  const Value product = matmul((real(0) - by_row(2)) * by_row(1), (real(3) - real(5)) * real(4));
  const Value steps = product / as_scalar(real(6));
  const Value zero_point = as_scalar(real(7));
  const DType dtype = node.any_input(7).dtype();
  return is_small(dtype) ? encoded(steps + zero_point, dtype)
                         : quantized(steps, like(steps, 1), cast(zero_point, dtype));
}

Value lower_quantized_matmul(const Node& node) {
  if (std::ranges::any_of(node.input_types(), is_small)) return float_quantized_matmul(node);
  const Quantized a = operand_at(node, 0), b = operand_at(node, 3);
  return as_numpy_gives(requantized(sums_of(a, b), scale_of(a, b), node, 6), a.values, b.values);
}

Value lower_quantized_gemm(const Node& node) {
  Quantized a = operand_at(node, 0), b = operand_at(node, 3);
  require_rank(a.values, "A", 2, 2);
  require_rank(b.values, "B", 2, 2);
  if (node.flag_attr("transA")) a.values = transposed(a.values);
  if (node.flag_attr("transB")) b.values = transposed(b.values);
  const Value sums = plus_optional(sums_of(a, b), node.optional_input(6));
  const Value scale = scale_of(a, b) * node.float_attr("alpha", 1);
  return node.has_input(7) ? requantized(sums, scale, node, 7) : cast(sums, DType::f32) * scale;
}

Value lower_dynamic_quantize_matmul(const Node& node) {
  return plus_optional(quantized_matmul(dynamically_quantized(node.input(0)), operand_at(node, 1)),
                       node.optional_input(4));
}

Value lower_matmul_integer_to_float(const Node& node) {
  const Value y = quantized_matmul({node.input(0), node.input(2), node.optional_input(4)},
                                   {node.input(1), node.input(3), node.optional_input(5)});
  return plus_optional(cast(y, node.input(2).dtype()), node.optional_input(6));
}

/// A parameter for all the filters of `weights`, or for each.
Value by_filter(const Value& parameter, const Value& weights) {
  if (parameter.element_count() == 1) return as_scalar(parameter);
  require_shape(parameter, "a parameter of the weights", {weights.dim(0)});
  return parameter;
}

/// Only the result is NHWC.
Value integer_conv(const Node& node, const ir::Centred& x, const ir::Centred& w) {
  const PlacedWindow placed =
      place_window(node, spatial_shape(x.values), kernel_size(node, w.values));
  return ir::integer_conv(
      {channels_last(x.values), x.zero_point ? as_scalar(x.zero_point) : Value()},
      {channels_last(w.values),
       w.zero_point ? with_rank(by_filter(w.zero_point, w.values), w.values.rank()) : Value()},
      {placed.window, node.count_attr("group", 1)}, placed.positions);
}

Value lower_conv_integer(const Node& node) {
  return channels_first(integer_conv(node, {node.input(0), node.optional_input(2)},
                                     {node.input(1), node.optional_input(3)}));
}

Value lower_quantized_conv(const Node& node) {
  const Quantized x = operand_at(node, 0), w = operand_at(node, 3);
  require_rank(x.values, "the input", 3);
  const bool is_channels_last = node.flag_attr("channels_last");
  const Value image = is_channels_last ? channels_first(x.values) : x.values;
  const Value sums = plus_optional(
      integer_conv(node, {image, x.zero_point}, {w.values, w.zero_point}), node.optional_input(8));
  const Value y = requantized(
      sums, widened(as_scalar(x.scale)) * widened(by_filter(w.scale, w.values)), node, 6);
  return is_channels_last ? y : channels_first(y);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ConvInteger", lower_conv_integer, 4, kConvAttributes},
    {"MatMulInteger", lower_matmul_integer, 4},
    {"QLinearConv", lower_quantized_conv, 9, kConvAttributes},
    {"QLinearMatMul", lower_quantized_matmul, 8},
    {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_quantize_matmul, 5},
    {"com.microsoft.MatMulIntegerToFloat", lower_matmul_integer_to_float, 7},
    {"com.microsoft.QGemm", lower_quantized_gemm, 9, "alpha transA transB"},
    {"com.microsoft.QLinearConv", lower_quantized_conv, 9,
     "auto_pad channels_last dilations group kernel_shape pads strides"},
});

}  // namespace

Value quantized_matmul(const Quantized& a, const Quantized& b) {
  return as_numpy_gives(cast(sums_of(a, b), DType::f32) * scale_of(a, b), a.values, b.values);
}

std::span<const Operator> integer_operators() { return kOperators; }

}  // namespace headrace::ops

// The operators that ONNX Runtime's quantizer writes between matmuls: each is a float formula
// between dequantizing and quantizing.
#include <array>

#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// The floats that the values, scale and zero point from input `first` on stand for.
Value operand(const Node& node, size_t first) {
  const Value zero_point = node.optional_input(first + 2);
  return dequantized(node.input(first), as_scalar(node.input(first + 1)),
                     zero_point ? as_scalar(zero_point) : Value());
}

/// `y` quantized by the scale and the zero point from input `first` on. Without a zero point, it
/// has the first input's type.
Value result(const Node& node, size_t first, const Value& y) {
  const Value zero_point = node.optional_input(first + 1);
  return quantized(y, as_scalar(node.input(first)),
                   zero_point ? as_scalar(zero_point) : like(node.input(0), 0));
}

// The scales are divided, and not every sum.
Value lower_add(const Node& node) {
  const auto in_steps = [&](size_t first) {
    const Value zero_point = node.optional_input(first + 2);
    return dequantized(node.input(first),
                       as_scalar(node.input(first + 1)) / as_scalar(node.input(6)),
                       zero_point ? as_scalar(zero_point) : Value());
  };
  const Value steps = in_steps(0) + in_steps(3), zero_point = node.optional_input(7);
  return quantized(steps, like(steps, 1),
                   zero_point ? as_scalar(zero_point) : like(node.input(0), 0));
}

Value lower_multiply(const Node& node) {
  return result(node, 6, operand(node, 0) * operand(node, 3));
}

Value lower_sigmoid(const Node& node) {
  return result(node, 3, map(MapOp::sigmoid, {operand(node, 0)}));
}

Value lower_leaky_relu(const Node& node) {
  const Value x = operand(node, 0);
  return result(node, 3, select(x < 0, x * node.float_attr("alpha", 0.01F), x));
}

// The attribute "opset" is that of the Softmax which this replaced.
Value lower_softmax(const Node& node) {
  const Value x = operand(node, 0);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  const Value rows = node.attr<int64_t>("opset") < 13 ? merge_axes(x, axis, x.rank()) : x;
  return result(node, 3, reshape(normalize(NormKind::softmax, rows, axis), x.shape()));
}

Value lower_where(const Node& node) {
  return result(node, 7, select(node.input(0), operand(node, 1), operand(node, 4)));
}

Value lower_concat(const Node& node) {
  Values parts;
  for (size_t first = 2; parts.empty() || first < node.any_inputs().size(); first += 3) {
    parts.push_back(result(node, 0, operand(node, first)));
  }
  return ir::concat(parts, resolve_axis(node.attr<int64_t>("axis"), parts.front().rank()));
}

Value lower_average_pool(const Node& node) {
  const Value x = operand(node, 0);
  require_rank(x, "the input", 3);
  const auto pool = [&](const Value& y) { return lower_as("AveragePool", node.with_inputs({y})); };
  return result(node, 3,
                node.flag_attr("channels_last") ? channels_last(pool(channels_first(x))) : pool(x));
}

// Dequantizing is linear, so it can wait until there is one number for each channel.
Value lower_global_average_pool(const Node& node) {
  const Value &x = node.input(0), zero_point = node.optional_input(2);
  require_rank(x, "the input", 3);
  const int first = node.flag_attr("channels_last") ? 1 : 2;
  Value steps = mean(cast(x, DType::f32), axis_range(first, first + x.rank() - 2));
  if (zero_point) steps = steps - cast(as_scalar(zero_point), DType::f32);
  return result(node, 3, steps * cast(as_scalar(node.input(1)), DType::f32));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.QLinearAdd", lower_add, 8},
    {"com.microsoft.QLinearAveragePool", lower_average_pool, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", lower_concat, kVariadic, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", lower_global_average_pool, 5, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", lower_leaky_relu, 5, "alpha"},
    {"com.microsoft.QLinearMul", lower_multiply, 8},
    {"com.microsoft.QLinearSigmoid", lower_sigmoid, 5},
    {"com.microsoft.QLinearSoftmax", lower_softmax, 5, "axis opset"},
    {"com.microsoft.QLinearWhere", lower_where, 9},
});

}  // namespace

std::span<const Operator> microsoft_quantized_operators() { return kOperators; }

}  // namespace headrace::ops

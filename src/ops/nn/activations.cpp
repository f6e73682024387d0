// Activation functions.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// Computes a half type in float32, so that the formula's constants are not rounded.
template <Value (*kFormula)(const Node&, const Value&)>
Value lower_widened(const Node& node) {
  return cast(kFormula(node, widened(node.input(0))), node.input(0).dtype());
}

Value lower_relu(const Node& node) { return maximum(node.input(0), like(node.input(0), 0)); }

Value lower_gelu(const Node& node) {
  const bool exact = node.choice_attr("approximate", {"none", "tanh"}) == "none";
  return map(exact ? MapOp::gelu : MapOp::gelu_tanh, {node.input(0)});
}

// Before opset 7, a vector of slopes runs along the channels.
Value lower_prelu(const Node& node) {
  const Value &x = node.input(0), &slope = node.input(1);
  const bool by_channel = node.opset() < 7 && slope.rank() == 1;
  const Value aligned = by_channel ? with_rank(slope, x.rank() - 1) : slope;
  const Shape shape = x.rank() == 0 ? aligned.shape() : x.shape();  // A scalar may meet a `[1]`.
  return select(x < 0, x * broadcast_to(aligned, shape), x);
}

Value leaky_relu(const Node& node, const Value& x) {
  return select(x < 0, x * node.float_attr("alpha", 0.01), x);
}

Value thresholded_relu(const Node& node, const Value& x) {
  return select(x > node.float_attr("alpha", 1), x, like(x, 0));
}

Value elu(const Node& node, const Value& x) {
  return select(x < 0, map(MapOp::expm1, {x}) * node.float_attr("alpha", 1), x);
}

Value selu(const Node& node, const Value& x) {
  const Value negative = map(MapOp::expm1, {x}) * node.float_attr("alpha", 1.67326319217681884);
  return select(x > 0, x, negative) * node.float_attr("gamma", 1.05070102214813232);
}

Value celu(const Node& node, const Value& x) {
  const double alpha = node.float_attr("alpha", 1);
  return select(x > 0, x, map(MapOp::expm1, {x / alpha}) * alpha);
}

Value ramp(const Value& x, double slope, double offset) {
  return clamp(x * slope + offset, like(x, 0), like(x, 1));
}

Value hard_sigmoid(const Node& node, const Value& x) {
  return ramp(x, node.float_attr("alpha", 0.2), node.float_attr("beta", 0.5));
}

Value hard_swish(const Node& /*node*/, const Value& x) { return x * ramp(x, 1.0 / 6, 0.5); }

Value swish(const Node& node, const Value& x) {
  return x * map(MapOp::sigmoid, {x * node.float_attr("alpha", 1)});
}

// log(1 + exp(x)), in a form that cannot overflow.
Value softplus(const Node& /*node*/, const Value& x) {
  return maximum(x, like(x, 0)) + map(MapOp::log1p, {exp(-abs(x))});
}

Value mish(const Node& node, const Value& x) { return x * map(MapOp::tanh, {softplus(node, x)}); }

Value softsign(const Node& /*node*/, const Value& x) { return x / (abs(x) + 1); }

Value shrink(const Node& node, const Value& input) {
  const Value x = as_reals(input);
  const double bias = node.float_attr("bias", 0);
  const double limit = node.float_attr("lambd", 0.5);
  return select(x < -limit, x + bias, select(x > limit, x - bias, like(x, 0)));
}

Value gated(const Value& gate, const Value& x) {
  if (gate.shape() != x.shape()) {
    fail(ErrorKind::invalid_argument, "A has shape {}, but B has shape {}", gate.shape(),
         x.shape());
  }
  return gate * x;
}

Value lower_geglu(const Node& node) { return gated(lower_gelu(node), node.input(1)); }
Value lower_swiglu(const Node& node) { return gated(lower_widened<swish>(node), node.input(1)); }

constexpr auto kOperators = std::to_array<Operator>({
    {"Celu", lower_widened<celu>, 1, "alpha"},
    {"Elu", lower_widened<elu>, 1, "alpha"},
    {"GeGLU", lower_geglu, 2, "approximate"},
    {"Gelu", lower_gelu, 1, "approximate"},
    {"HardSigmoid", lower_widened<hard_sigmoid>, 1, "alpha beta"},
    {"HardSwish", lower_widened<hard_swish>},
    {"LeakyRelu", lower_widened<leaky_relu>, 1, "alpha"},
    {"Mish", lower_widened<mish>},
    {"PRelu", lower_prelu, 2},
    {"Relu", lower_relu},
    {"Selu", lower_widened<selu>, 1, "alpha gamma", 6},
    {"Shrink", lower_widened<shrink>, 1, "bias lambd"},
    {"Softplus", lower_widened<softplus>},
    {"Softsign", lower_widened<softsign>},
    {"SwiGLU", lower_swiglu, 2, "alpha"},
    {"Swish", lower_widened<swish>, 1, "alpha"},
    {"ThresholdedRelu", lower_widened<thresholded_relu>, 1, "alpha"},
});

}  // namespace

std::span<const Operator> activation_operators() { return kOperators; }

}  // namespace headrace::ops

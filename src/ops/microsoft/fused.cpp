// The matmuls, convolutions and biases that ONNX Runtime's optimiser fuses with an activation.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

template <MapOp kGelu>
Value lower_bias_gelu(const Node& node) {
  return map(kGelu, {plus_optional(node.input(0), node.optional_input(1))});
}

Value lower_quick_gelu(const Node& node) {
  const Value x = widened(node.input(0));
  return cast(x * map(MapOp::sigmoid, {x * node.float_attr("alpha", 1.702)}),
              node.input(0).dtype());
}

Value lower_bias_split_gelu(const Node& node) {
  const Value x = plus_optional(node.input(0), node.input(1));
  require_rank(x, "the input", 1);
  const Dim half = divide_evenly(x.dim(-1), 2, "the last axis");
  return slice(x, x.rank() - 1, 0, half) * map(MapOp::gelu, {slice(x, x.rank() - 1, half, half)});
}

Value lower_bias_add(const Node& node) {
  return plus_optional(plus_optional(node.input(0), node.input(1)), node.input(2));
}

// The bias repeats either for adjacent rows, or after all of its own.
Value lower_bias_softmax(const Node& node) {
  const Value& x = node.input(0);
  const int axis = node.axis_attr("axis", x.rank(), 1);
  const Value rows = as_matrix(x, axis);
  const Dim own = divide_evenly(node.input(1).element_count(), rows.dim(1), "the bias's size");
  const Dim repeats = divide_evenly(rows.dim(0), own, "the number of rows");
  const bool is_inner = node.attr<int64_t>("is_inner_broadcast") != 0;
  const Value bias = unsqueeze(reshape(node.input(1), {own, rows.dim(1)}), is_inner ? 1 : 0);
  const Value logits = split_axis(rows, 0, is_inner ? Shape{own, repeats} : Shape{repeats, own});
  return reshape(normalize(NormKind::softmax, logits + bias, 2), x.shape());
}

/// `x` through the operator that the attribute "activation" names, given that one's attributes.
Value activated(const Node& node, const Value& x, const std::vector<float>& parameters) {
  const std::string_view name = node.choice_attr(
      "activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (name.empty()) return x;
  if (name == "Clip") {
    if (parameters.size() != 2) fail(ErrorKind::invalid_model, "Clip needs its two bounds");
    return clamp(x, like(x, parameters[0]), like(x, parameters[1]));
  }
  onnx::Node activation;
  activation.op_type = name;
  activation.opset = 14;
  const std::array names{"alpha", name == "Selu" ? "gamma" : "beta"};
  for (size_t i = 0; i < std::min(parameters.size(), names.size()); ++i) {
    activation.attributes[names.at(i)] = parameters[i];
  }
  return lower_as(name, node.standing_for(activation, {x}));
}

Value lower_fused_conv(const Node& node) {
  return activated(node, plus_optional(lower_as("Conv", node), node.optional_input(3)),
                   node.list_attr<float>("activation_params"));
}

Value lower_fused_gemm(const Node& node) {
  std::vector<float> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (const auto given = node.find_attr<float>(name)) parameters.push_back(*given);
  }
  return activated(node, lower_as("Gemm", node), parameters);
}

Value lower_fused_matmul(const Node& node) {
  const auto operand = [&](size_t index, std::string_view swaps, std::string_view batch_swaps) {
    Value x = node.input(index);
    if (x.rank() > 2 && node.flag_attr(batch_swaps)) x = move_axis(x, 0, x.rank() - 2);
    return x.rank() > 1 && node.flag_attr(swaps) ? transposed(x) : x;
  };
  return matmul(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")) *
         node.float_attr("alpha", 1);
}

Value lower_gemm_fast_gelu(const Node& node) {
  return map(MapOp::gelu_tanh,
             {plus_optional(matmul(node.input(0), node.input(1)), node.optional_input(2))});
}

Value lower_nhwc_conv(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  require_rank(x, "the input", 3);
  require_rank(weights, "the weight", 3);
  return channels_last(lower_as(
      "Conv",
      node.with_inputs({channels_first(x), channels_first(weights), node.optional_input(2)})));
}

Value lower_nhwc_max_pool(const Node& node) {
  require_rank(node.input(0), "the input", 3);
  return channels_last(lower_as("MaxPool", node.with_inputs({channels_first(node.input(0))})));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.BiasAdd", lower_bias_add, 3},
    {"com.microsoft.BiasGelu", lower_bias_gelu<MapOp::gelu>, 2},
    {"com.microsoft.BiasSoftmax", lower_bias_softmax, 2, "axis is_inner_broadcast"},
    {"com.microsoft.BiasSplitGelu", lower_bias_split_gelu, 2},
    {"com.microsoft.FastGelu", lower_bias_gelu<MapOp::gelu_tanh>, 2},
    {"com.microsoft.FusedConv", lower_fused_conv, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", lower_fused_gemm, 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", lower_fused_matmul, 2,
     "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", lower_bias_gelu<MapOp::gelu>},
    {"com.microsoft.GemmFastGelu", lower_gemm_fast_gelu, 3},
    {"com.microsoft.NhwcConv", lower_nhwc_conv, 3,
     "auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.NhwcMaxPool", lower_nhwc_max_pool, 1,
     "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"com.microsoft.QuickGelu", lower_quick_gelu, 1, "alpha"},
    {"com.microsoft.TransposeMatMul", lower_fused_matmul, 2, "alpha transA transB"},
});

}  // namespace

std::span<const Operator> microsoft_fused_operators() { return kOperators; }

}  // namespace headrace::ops

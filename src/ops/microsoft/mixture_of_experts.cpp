// Feed-forward layers of which each token uses only the few that a router picks.
#include <array>
#include <optional>
#include <string>

#include "base/memory.h"
#include "lower/small_types.h"
#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// `[tokens, k]` each.
struct Routing {
  Value experts;
  Value shares;
};

/// Phi's sparse mixer: each expert's share is its softmax among the close rivals that remain.
Value sparse_mixer_shares(const Value& logits, const Value& experts) {
  constexpr double kCloseness = 0.02;
  Value remaining = logits;
  Values shares;
  for (int64_t i = 0; i < experts.dim(1).sample(); ++i) {
    const Value expert = slice(experts, 1, i, 1);
    const Value best = take_along(logits, expert, 1);
    const Value is_far = (best - logits) / maximum(abs(logits), best) > kCloseness;
    const Value rivals = select(is_far, like(logits, -kInfinity), remaining);
    shares.push_back(take_along(normalize(NormKind::softmax, rivals, 1), expert, 1));
    remaining = select(equal(ir::iota(logits.dim(1)), expert), like(logits, -kInfinity), remaining);
  }
  return ir::concat(shares, 1);
}

/// `given` is no value, or each expert's share in place of the softmax of the router's logits.
Routing route(const Node& node, const Dim& tokens, const Dim& count, const Value& given) {
  const int64_t k = node.count_attr("k", 1);
  require_shape(node.input(1), "router_probs", {tokens, count});
  if (count < k) fail(ErrorKind::invalid_model, "k is {}, but there are {} experts", k, count);
  const Value logits = widened(node.input(1));
  const Value experts = argsort(logits, 1, k, true);
  const bool is_normalized = node.flag_attr("normalize_routing_weights");
  if (given) {
    require_shape(given, "router_weights", logits.shape());
    const Value shares = take_along(widened(given), experts, 1);
    const Value total = sum(shares, {1});
    return {experts, is_normalized ? select(total > 0, shares / total, like(total, 0)) : shares};
  }
  if (node.flag_attr("use_sparse_mixer")) {
    if (k != 2) fail(ErrorKind::invalid_model, "the sparse mixer needs a k of 2, not {}", k);
    return {experts, sparse_mixer_shares(logits, experts)};
  }
  return {experts, is_normalized ? normalize(NormKind::softmax, take_along(logits, experts, 1), 1)
                                 : take_along(normalize(NormKind::softmax, logits, 1), experts, 1)};
}

Value swiglu(const Node& node, const Value& gate, const Value& up) {
  const double limit = node.float_attr("swiglu_limit", kInfinity);
  const bool limits_result = node.flag_attr("swiglu_limit_after_activation");
  const auto limited = [&](const Value& x) { return minimum(x, like(x, limit)); };
  const Value input = limits_result ? gate : limited(gate);
  const Value swish = input * map(MapOp::sigmoid, {input * node.float_attr("activation_alpha", 1)});
  return (limits_result ? limited(swish) : swish) *
         (maximum(limited(up), like(up, -limit)) + node.float_attr("activation_beta", 0));
}

std::string_view activation_of(const Node& node) {
  return node.choice_attr("activation_type",
                          {"relu", "gelu", "silu", "swiglu", "identity", "relu2", "geglu"});
}

/// Whether the first layer gives the gate and what it multiplies.
bool is_fused(const Node& node, bool has_third_layer) {
  return activation_of(node).ends_with("glu") && !has_third_layer;
}

/// Of float32 `[tokens, k, width]`. `up` is the third layer's result, or no value.
Value activated(const Node& node, Value gate, Value up) {
  const std::string_view kind = activation_of(node);
  if (is_fused(node, bool(up))) {
    const Dim width = divide_evenly(gate.dim(2), 2, "the first layer's width");
    const bool is_interleaved = node.int_attr("swiglu_fusion", 0) != 2;
    const int64_t step = is_interleaved ? 2 : 1;
    up = slice(gate, 2, is_interleaved ? Dim(1) : width, width, step);
    gate = slice(gate, 2, 0, width, step);
  }
  if (kind == "swiglu") return swiglu(node, gate, up);
  if (kind.starts_with("relu")) gate = maximum(gate, like(gate, 0));
  if (kind == "relu2") gate = gate * gate;
  if (kind.starts_with("ge")) gate = map(MapOp::gelu_tanh, {gate});
  if (kind == "silu") gate = gate * map(MapOp::sigmoid, {gate});
  return up ? gate * up : gate;
}

/// The inputs that make up one layer of all the experts.
struct Layer {
  std::string_view name;
  size_t weights;
  size_t bias;
  size_t scales = 0;
  size_t zero_points = 0;
  size_t global_scales = 0;
};

/// The layer before the activation, that after it, and that which it may multiply.
using Layers = std::array<Layer, 3>;

/// `multiply(x, experts, layer)` is each row of `x` times its experts' weights.
template <class Multiply>
Value mixture(const Node& node, const Layers& layers, const Value& shares,
              const Multiply& multiply) {
  const Value& input = node.input(0);
  require_rank(input, "the input", 2, 3);
  const Value& first = node.any_input(layers[0].weights);
  require_rank(first, "fc1_experts_weights", 3, 3);
  const Value x = unsqueeze(as_matrix(input, input.rank() - 1), 1);
  const Routing routing = route(node, x.dim(0), first.dim(0), shares);
  const auto through = [&](const Value& rows, const Layer& layer) {
    if (!node.has_input(layer.weights)) return Value();
    Value y = widened(multiply(cast(rows, input.dtype()), routing.experts, layer));
    const Value bias = node.optional_input(layer.bias);
    if (!bias) return y;
    require_shape(bias, "a bias", {first.dim(0), y.dim(2)});
    return y + widened(take(bias, routing.experts, 0));
  };
  node.any_input(layers[1].weights);
  const Value y = through(activated(node, through(x, layers[0]), through(x, layers[2])), layers[1]);
  require_shape(y, "the experts' result", {x.dim(0), routing.experts.dim(1), x.dim(2)});
  return reshape(cast(sum(y * unsqueeze(routing.shares, 2), {1}), input.dtype()), input.shape());
}

Value lower_moe(const Node& node) {
  constexpr Layers kLayers{{{"fc1", 2, 3}, {"fc2", 4, 5}, {"fc3", 6, 7}}};
  return mixture(node, kLayers, {}, [&](const Value& x, const Value& experts, const Layer& layer) {
    const Value& weights = node.input(layer.weights);
    require_rank(weights, "a layer's weights", 3, 3);
    require_shape(weights, "a layer's weights", {node.input(2).dim(0), weights.dim(1), x.dim(2)});
    return ir::grouped_matmul(x, experts, weights);
  });
}

// ---- Quantized experts

constexpr Layers kQuantizedLayers{
    {{"fc1", 2, 4, 3, 11, 15}, {"fc2", 5, 7, 6, 12, 16}, {"fc3", 8, 10, 9, 13, 15}}};
constexpr size_t kRouterWeights = 14;

int bits_of_layer(const Node& node, const Layer& layer) {
  const int64_t bits = node.int_attr(std::string(layer.name) + "_expert_weight_bits",
                                     node.int_attr("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::unsupported, "the weights have {} bits, but only 2, 4 and 8 are supported",
         bits);
  return static_cast<int>(bits);
}

/// Whether integers are in the layout of CUTLASS's kernels, whose shape is `[E, K, N * bits / 8]`.
/// By default that depends on the provider which the file was made for, so only the shapes tell.
bool is_for_cutlass(const Node& node) {
  const int64_t stated = node.int_attr("weights_prepacked", -1);
  if (stated != -1) return stated != 0;
  const Dim hidden = node.input(0).dim(-1);
  for (const Layer& layer : std::span(kQuantizedLayers).first(2)) {
    const Value& bytes = node.input(layer.weights);
    require_rank(bytes, "a layer's weights", 3, 3);
    const bool is_square = bytes.dim(1) * bits_of_layer(node, layer) == bytes.dim(2) * 8;
    if (!is_square) return (bytes.dim(1) == hidden) == (layer.name == "fc1");
  }
  if (node.input(0).dtype() == DType::f32) return false;
  fail(ErrorKind::unsupported,
       "the experts' matrices are square, so their layout is unknown; set weights_prepacked");
}

/// `[E, N, K]` from CUTLASS's layout for sm_80, which interleaves columns in tiles of 64 along K,
/// and orders a tile as tensor cores take it.
Value from_cutlass(const Value& bytes, int bits) {
  constexpr int64_t kTile = 64;
  const int64_t together = 16 / bits;
  const Value all = unpacked(bytes, bits, bytes.dim(2) * (8 / bits));
  const Value tiles =
      reshape(all, {all.dim(0), divide_evenly(all.dim(2), together, "N"),
                    divide_evenly(all.dim(1), kTile, "K"), together, 8 / together, 4, 2, together});
  return reshape(permute(tiles, {0, 1, 3, 2, 4, 7, 5, 6}), {all.dim(0), all.dim(2), all.dim(1)});
}

Value scales_of(const Node& node, const Layer& layer, const Shape& shape) {
  const Value scales = node.numbers(layer.scales);
  require_shape(scales.rank() == 2 ? unsqueeze(scales, 2) : scales, "a layer's scales", shape);
  return reshape(scales, shape);
}

Value global_scales_of(const Node& node, const Layer& layer) {
  require_shape(node.input(layer.global_scales), "a global scale", {node.any_input(2).dim(0)});
  return with_rank(node.input(layer.global_scales), 3);
}

ir::BlockWeights integer_weights(const Node& node, const Layer& layer, int64_t k_size) {
  const int bits = bits_of_layer(node, layer);
  const int stored_bits = std::max(bits, 4);
  Value values = node.input(layer.weights, DType::u8);
  require_rank(values, "a layer's weights", 3, 3);
  if (is_for_cutlass(node)) {
    values = packed(from_cutlass(values, bits), stored_bits);
  } else if (bits != stored_bits) {
    values = packed(unpacked(values, bits, values.dim(2) * (8 / bits)), stored_bits);
  }
  const Dim experts = node.input(2).dim(0);
  const Dim columns = values.dim(1);
  require_shape(values, "a layer's weights", {experts, columns, ceil_div(k_size * stored_bits, 8)});
  const bool has_blocks = node.int_attr("block_size", 0) > 0;
  const int64_t block = has_blocks ? node.count_attr("block_size") : round_up(k_size, 8);
  if (block % 8 != 0) fail(ErrorKind::invalid_model, "block_size is {}, no multiple of 8", block);
  const int64_t blocks = ceil_div(k_size, block);
  const Value scales = scales_of(node, layer, {experts, columns, blocks});
  Value zeros = ir::integer_scalar(1 << (bits - 1));
  if (node.has_input(layer.zero_points)) {
    const Value& bytes = node.input(layer.zero_points, DType::u8);
    const Dim count = has_blocks ? Dim(blocks) : columns;
    const Dim width = ceil_div(count * bits, 8);
    require_shape(bytes, "a layer's zero points",
                  has_blocks ? Shape{experts, columns, width} : Shape{experts, width});
    zeros = reshape(unpacked(bytes, bits, count), scales.shape());
  }
  return {{.bits = stored_bits,
           .block = block,
           .may_round_input = node.int_attr("accuracy_level", 0) == kInt8Accuracy},
          ir::padded_to_multiple(values, 2, block * stored_bits / 8),
          scales,
          zeros};
}

/// MXFP4 and NVFP4, whose shape is `[E, K, N / 2]`.
ir::BlockWeights float4_weights(const Node& node, const Layer& layer, int64_t k_size, bool is_mx) {
  const Value& bytes = node.input(layer.weights, DType::u8);
  require_rank(bytes, "a layer's weights", 3, 3);
  const Dim experts = node.input(2).dim(0);
  const Dim columns = bytes.dim(2) * 2;
  require_shape(bytes, "a layer's weights", {experts, k_size, bytes.dim(2)});
  const int64_t block = is_mx ? 32 : 16;
  const Dim blocks = divide_evenly(k_size, block, "a layer's depth");
  const bool is_by_column = !is_mx && node.int_attr("weights_prepacked", -1) == 1;
  // Named, because g++ 12 destroys a nested aggregate twice if a later initializer throws.
  const ir::BlockMatMul format{
      .bits = 4,
      .block = block,
      .levels = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6}};
  return {
      format,
      is_by_column ? reshape(bytes, {experts, columns, k_size / 2})
                   : packed(transposed(unpacked(bytes, 4, columns)), 4),
      widened(scales_of(node, layer, {experts, columns, blocks})) * global_scales_of(node, layer),
      ir::integer_scalar(0)};
}

/// Float8, with a scale for each expert or each square block, as floats.
Value float8_weights(const Node& node, const Layer& layer, int64_t k_size) {
  const Value weights = widened(node.numbers(layer.weights));
  require_rank(weights, "a layer's weights", 3, 3);
  const Dim& columns = weights.dim(1);
  require_shape(weights, "a layer's weights", {node.any_input(2).dim(0), columns, k_size});
  if (node.int_attr("block_size", 0) <= 0) return weights * global_scales_of(node, layer);
  const int64_t block = node.count_attr("block_size");
  const Value scales =
      scales_of(node, layer, {weights.dim(0), ceil_div(columns, block), ceil_div(k_size, block)});
  return weights *
         for_each_position(for_each_position(widened(scales), 1, block, columns), 2, block, k_size);
}

Value lower_quantized_moe(const Node& node) {
  const std::string_view kind = node.choice_attr("quant_type", {"int", "fp4", "nvfp4", "fp8"});
  const auto multiply = [&](const Value& x, const Value& experts, const Layer& layer) {
    const int64_t k_size = x.dim(2).specialize();
    if (kind == "fp8")
      return ir::grouped_matmul(x, experts, cast(float8_weights(node, layer, k_size), x.dtype()));
    return ir::grouped_matmul(x, experts,
                              kind == "int" ? integer_weights(node, layer, k_size)
                                            : float4_weights(node, layer, k_size, kind == "fp4"));
  };
  return mixture(node, kQuantizedLayers, node.optional_input(kRouterWeights), multiply);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.MoE", lower_moe, 8,
     "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
     "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"},
    {"com.microsoft.QMoE", lower_quantized_moe, 17,
     "accuracy_level activation_alpha activation_beta activation_type block_size "
     "expert_weight_bits "
     "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k "
     "normalize_routing_weights quant_type swiglu_fusion swiglu_limit "
     "swiglu_limit_after_activation "
     "use_sparse_mixer weights_prepacked"},
});

}  // namespace

std::span<const Operator> microsoft_mixture_of_experts_operators() { return kOperators; }

}  // namespace headrace::ops

// The fused operators that ONNX Runtime's optimiser leaves in transformer models.
#include <array>

#include "ops/attention.h"
#include "ops/operators.h"

namespace headrace::ops {
namespace {

Value plus_optional(const Value& x, const Value& bias) {
  return bias ? x + broadcast_to(bias, x.shape()) : x;
}

template <MapOp kGelu>
Value lower_bias_gelu(const Node& node) {
  return map(kGelu, {plus_optional(node.input(0), node.optional_input(1))});
}

Value lower_quick_gelu(const Node& node) {
  const Value x = widened(node.input(0));
  return cast(x * map(MapOp::sigmoid, {x * node.float_attr("alpha", 1.702)}),
              node.input(0).dtype());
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

Value scaled_norm(const Node& node, NormKind kind, const Value& x, const Value& gain) {
  require_rank(x, "the input", 1);
  return normalize(kind, x, x.rank() - 1, node.float_attr("epsilon", 1e-12)) *
         broadcast_to(gain, x.shape());
}

Values lower_skip_layer_norm(const Node& node) {
  const Value x = plus_optional(node.input(0), node.optional_input(4)) + node.input(1);
  const Value y = scaled_norm(node, NormKind::standard, x, node.input(2));
  return {plus_optional(y, node.optional_input(3)), {}, {}, x};
}

Values lower_skip_rms_norm(const Node& node) {
  const Value x = plus_optional(node.input(0), node.optional_input(3)) + node.input(1);
  return {scaled_norm(node, NormKind::rms, x, node.input(2)), {}, {}, x};
}

Values lower_embed_layer_norm(const Node& node) {
  const Value &ids = node.input(0), segments = node.optional_input(1);
  const Value mask = node.optional_input(7), positions = node.optional_input(8);
  require_rank(ids, "input_ids", 2, 2);
  Value x = take(node.input(2), ids, 0) +
            take(node.input(3), positions ? positions : ir::iota(ids.dim(1)), 0);
  if (segments) x = x + take(node.input(4), segments, 0);
  const Value kept = mask ? cast(equal(mask, like(mask, 1)), DType::i32) : like(ids, 0);
  const Value lengths = flattened(sum(broadcast_to(kept, ids.shape()), {1}));
  return {scaled_norm(node, NormKind::standard, x, node.input(5)) + node.input(6), lengths, x};
}

/// Which keys count, from each sequence's length or from a mask of keys or of queries and keys.
Value unmasked_keys(const Value& mask, const Value& scores) {
  if (mask.rank() == 1 && mask.dim(0) == scores.dim(0)) {
    return ir::iota(scores.dim(3)) < with_rank(cast(mask, DType::i64), 4);
  }
  if (mask.rank() != 2 && mask.rank() != 3) {
    fail(ErrorKind::unsupported, "a mask of shape {} is not supported", mask.shape());
  }
  return unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0;
}

/// Attends with operands split into heads. Both operators take a mask, and a bias as input 5.
Value attend(const Node& node, const Value& q, const Value& k, const Value& v, const Value& mask) {
  const double scale = node.float_attr("scale", 0);
  Value scores = attention_scores(q, k, scale != 0 ? std::optional(scale) : std::nullopt);
  const auto hide_unless = [&](const Value& visible, double hidden) {
    scores = plus_optional(scores, select(visible, like(q, 0), like(q, hidden)));
  };
  scores = plus_optional(scores, node.optional_input(5));
  if (mask) hide_unless(unmasked_keys(mask, scores), node.float_attr("mask_filter_value", -1e4));
  if (node.flag_attr("unidirectional")) {
    const Value query = iota_along(0, 2, q.dim(2)) + ir::size_scalar(k.dim(2) - q.dim(2));
    hide_unless(ir::iota(k.dim(2)) <= query, -kInfinity);
  }
  return join_heads(weighted_values(normalize(NormKind::softmax, scores, 3), v));
}

Values lower_packed_attention(const Node& node) {
  require_rank(node.input(0), "the input", 3, 3);
  require_rank(node.input(1), "the weights", 2, 2);
  const Value packed = plus_optional(matmul(node.input(0), node.input(1)), node.optional_input(2));
  const Value stated = node.vector_attr("qkv_hidden_sizes"), past = node.optional_input(4);
  const Shape widths = stated ? checked_shape(node.sizes(stated))
                              : Shape(3, divide_evenly(packed.dim(2), 3, "the weights' width"));
  if (widths.size() != 3 || widths[0] + widths[1] + widths[2] != packed.dim(2)) {
    fail(ErrorKind::invalid_model, "qkv_hidden_sizes {} does not fit weights of shape {}", widths,
         node.input(1).shape());
  }
  const auto part = [&](const Dim& start, const Dim& width) {
    return split_heads(slice(packed, 2, start, width), node.count_attr("num_heads"));
  };
  Value k = part(widths[0], widths[1]), v = part(widths[0] + widths[1], widths[2]);
  if (past) {
    k = ir::concat({take(past, ir::integer_scalar(0), 0), k}, 2);
    v = ir::concat({take(past, ir::integer_scalar(1), 0), v}, 2);
  }
  return {attend(node, part(0, widths[0]), k, v, node.optional_input(3)),
          node.wants_output(1) ? ir::concat({unsqueeze(k, 0), unsqueeze(v, 0)}, 0) : Value()};
}

Values lower_multi_head_attention(const Node& node) {
  const Value bias = node.optional_input(3);
  Dim start = 0;
  const auto part = [&](size_t index) {
    Value x = node.optional_input(index);
    if (x && x.rank() == 4 && index > 0) return x;
    if (!x || x.rank() != 3) fail(ErrorKind::unsupported, "packed inputs are not supported");
    if (bias) x = x + take(bias, ir::iota(x.dim(2)) + ir::size_scalar(start), 0);
    start = start + x.dim(2);
    return split_heads(x, node.count_attr("num_heads"));
  };
  const Value q = part(0);
  Value k = part(1), v = part(2);
  if (node.optional_input(6) || node.optional_input(7)) {
    k = ir::concat({node.input(6), k}, 2);
    v = ir::concat({node.input(7), v}, 2);
  }
  return {attend(node, q, k, v, node.optional_input(4)), k, v};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.Attention", lower_packed_attention, 6,
     "mask_filter_value num_heads qkv_hidden_sizes scale unidirectional"},
    {"com.microsoft.BiasGelu", lower_bias_gelu<MapOp::gelu>, 2},
    {"com.microsoft.EmbedLayerNormalization", lower_embed_layer_norm, 9, "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", lower_bias_gelu<MapOp::gelu_tanh>, 2},
    {"com.microsoft.FusedMatMul", lower_fused_matmul, 2,
     "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", lower_bias_gelu<MapOp::gelu>},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, 8,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QuickGelu", lower_quick_gelu, 1, "alpha"},
    {"com.microsoft.SkipLayerNormalization", lower_skip_layer_norm, 5, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_rms_norm, 4, "epsilon"},
});

}  // namespace

std::span<const Operator> microsoft_operators() { return kOperators; }

}  // namespace headrace::ops

// Attention, spelled as the matmuls and softmax that the passes fuse, and RoPE.
#include "ops/nn/attention.h"

#include <array>
#include <cmath>

#include "ir/attention.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value with_heads(const Value& x, const Dim& heads) {
  return repeat(x, 1, divide_evenly(heads, x.dim(1), "the number of query heads"));
}

Value by_head(const Node& node, size_t index, std::string_view heads) {
  const Value& x = node.input(index);
  require_rank(x, "an input", 3, 4);
  return x.rank() == 3 ? split_heads(x, node.count_attr(heads)) : x;
}

/// Which keys each query may see, going by positions alone; no value if all.
Value visible_keys(const Node& node, const Value& scores) {
  const Value past = node.optional_input(4), given_lengths = node.optional_input(6);
  const Value lengths = given_lengths ? with_rank(flattened(given_lengths), 4) : Value();
  const Value offset = lengths && !past ? lengths - ir::size_scalar(scores.dim(2))
                                        : ir::size_scalar(past ? past.dim(2) : 0);
  const Value query = iota_along(2, 4, scores.dim(2)) + offset;
  const Value key = ir::iota(scores.dim(3));
  Value visible;
  const auto require = [&](const Value& also) { visible = visible ? visible & also : also; };
  const auto window = [&](std::string_view name) {
    const int64_t size = node.int_attr(name, -1);
    if (size < -1) fail(ErrorKind::invalid_model, "{} is {}, but must be at least -1", name, size);
    return size < 0 ? Value() : ir::integer_scalar(size);
  };
  if (node.flag_attr("is_causal")) require(key <= query);
  if (const Value left = window("left_window_size")) require(query - key <= left);
  if (const Value right = window("right_window_size")) require(key - query <= right);
  if (lengths) require(key < lengths);
  return visible;
}

Value as_bias(const Value& mask, const Value& scores) {
  if (mask.dtype() != DType::boolean) return cast(mask, scores.dtype());
  return select(mask, like(scores, 0), like(scores, -kInfinity));
}

/// All the masks as one addend of the scores' shape, as ONNX defines them; no value if none.
Value bias_of(const Node& node, const Value& scores) {
  Value bias;
  if (const Value mask = node.optional_input(3)) {
    bias = with_rank(as_bias(mask, scores), 1);
    if (bias.dim(-1) != scores.dim(3) && bias.dim(-1) < scores.dim(3)) {
      bias = pad(bias, bias.rank() - 1, 0, scores.dim(3) - bias.dim(-1), like(bias, -kInfinity));
    }
    bias = broadcast_to(bias, scores.shape());
  }
  const Value visible = visible_keys(node, scores);
  return visible ? plus_optional(broadcast_to(as_bias(visible, scores), scores.shape()), bias)
                 : bias;
}

Values lower_attention(const Node& node) {
  const Value q = by_head(node, 0, "q_num_heads");
  Value k = by_head(node, 1, "kv_num_heads"), v = by_head(node, 2, "kv_num_heads");
  if (node.optional_input(4) || node.optional_input(5)) {
    k = ir::concat({node.input(4), k}, 2);
    v = ir::concat({node.input(5), v}, 2);
  }
  const Value scores = attention_scores(q, k, node.find_attr<float>("scale"));
  const double cap = node.float_attr("softcap", 0);
  const Value capped = cap > 0 ? map(MapOp::tanh, {scores / cap}) * cap : scores;
  const Value bias = bias_of(node, scores);
  const Value logits = plus_optional(capped, bias);
  const DType precision = node.type_attr("softmax_precision", q.dtype());
  Value weights = cast(normalize(NormKind::softmax, cast(logits, precision), 3), q.dtype());
  const bool may_hide_rows = node.optional_input(3) || node.optional_input(6) ||
                             node.int_attr("left_window_size", -1) >= 0;
  if (may_hide_rows) weights = select(ir::wholly_masked_rows(bias), like(q, 0), weights);
  const Value y = weighted_values(weights, cast(v, q.dtype()));

  const std::array stages{scores, capped, logits, weights};
  const int64_t stage = node.int_attr("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) {
    fail(ErrorKind::unsupported, "qk_matmul_output_mode {} is not supported", stage);
  }
  return {node.input(0).rank() == 3 ? join_heads(y) : y, k, v, stages.at(stage)};
}

Value lower_rotary_embedding(const Node& node) {
  const Value x = by_head(node, 0, "num_heads");
  const Value positions = node.optional_input(3);
  const int64_t stated = node.int_attr("rotary_embedding_dim", 0);
  const Dim rotary_size = stated != 0 ? stated : x.dim(3);
  const auto table = [&](size_t index) {
    const Value rows = positions ? take(node.input(index), positions, 0) : node.input(index);
    if (rows.rank() != 3 || rows.dim(2) * 2 != rotary_size || rotary_size > x.dim(3)) {
      fail(ErrorKind::invalid_argument, "a cache of shape {} does not rotate {} elements",
           node.input(index).shape(), rotary_size);
    }
    return unsqueeze(rows, 1);
  };
  const Value y = apply_rope(x, table(1), table(2), node.flag_attr("interleaved"));
  return node.input(0).rank() == 3 ? join_heads(y) : y;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Attention", lower_attention, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"RotaryEmbedding", lower_rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim"},
});

}  // namespace

Value split_heads(const Value& x, const Dim& heads) {
  const Dim head_size = divide_evenly(x.dim(2), heads, "the hidden size");
  return move_axis(split_axis(x, 2, {heads, head_size}), 2, 1);
}

Value join_heads(const Value& x) { return merge_axes(move_axis(x, 1, 2), 2, 4); }

Value attention_scores(const Value& q, const Value& k, std::optional<double> scale) {
  const double factor = scale.value_or(1 / std::sqrt(q.dim(3).specialize()));
  const Value keys = transposed(with_heads(k, q.dim(1)));
  // In the order in which nothing overflows unless the result does.
  return std::abs(factor) < 1 ? matmul(q * factor, keys) : matmul(q, keys) * factor;
}

Value only_visible(const Value& scores, const Value& visible) {
  return select(broadcast_to(visible, scores.shape()), scores, like(scores, -kInfinity));
}

Value weighted_values(const Value& weights, const Value& v) {
  return matmul(weights, with_heads(v, weights.dim(1)));
}

std::optional<double> stated_scale(const Node& node) {
  const double scale = node.float_attr("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

// With the two of each pair on an axis of their own, RoPE is one map of views.
Value apply_rope(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  const Dim& pairs = cos.dim(3);
  const int axis = interleaved ? 4 : 3;
  const Value paired =
      split_axis(slice(x, 3, 0, 2 * pairs), 3, interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const Value is_second = iota_along(axis, 5, 2) > 0;
  const Value cosine = unsqueeze(cos, axis), sine = unsqueeze(sin, axis);
  const Value turned = slice(paired, axis, 0, 1) * select(is_second, sine, cosine) +
                       slice(paired, axis, 1, 1) * select(is_second, cosine, -sine);
  return ir::concat({merge_axes(turned, 3, 5), slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace headrace::ops

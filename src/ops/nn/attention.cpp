// Attention, spelled as the matmuls and softmax that the passes fuse, and RoPE.
#include "ops/nn/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/attention.h"
#include "ops/families.h"
#include "ops/nn/kv_cache.h"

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

/// How far before and after its own position a query sees.
ir::Attention::Band band_of(const Node& node) {
  const auto side = [&](std::string_view name) {
    const int64_t size = node.int_attr(name, -1);
    if (size < -1) fail(ErrorKind::invalid_model, "{} is {}, but must be at least -1", name, size);
    return band_side(size);
  };
  const auto left = side("left_window_size"), right = side("right_window_size");
  return {.before = left, .after = node.flag_attr("is_causal") ? 0 : right};
}

/// The position of each sequence's first query among its keys. `lengths` may be no value.
Value first_positions(const Node& node, const Value& lengths, const Dim& queries) {
  const Value past = node.optional_input(4);
  return lengths && !past ? lengths - ir::size_scalar(queries)
                          : ir::size_scalar(past ? past.dim(2) : 0);
}

/// Which keys each query may see, going by positions alone; no value if all.
Value visible_keys(const Node& node, const Value& given_lengths, const Value& scores) {
  const Value lengths = given_lengths ? with_rank(given_lengths, 4) : Value();
  const Value query =
      iota_along(2, 4, scores.dim(2)) + first_positions(node, lengths, scores.dim(2));
  const Value key = ir::iota(scores.dim(3));
  Value visible;
  const auto require = [&](const Value& also) { visible = visible ? visible & also : also; };
  const auto [before, after] = band_of(node);
  if (after) require(*after == 0 ? key <= query : key - query <= ir::integer_scalar(*after));
  if (before) require(query - key <= ir::integer_scalar(*before));
  if (lengths) require(key < lengths);
  return visible;
}

Value as_bias(const Value& mask, const Value& q) {
  if (mask.dtype() != DType::boolean) return cast(mask, q.dtype());
  return select(mask, like(q, 0), like(q, -kInfinity));
}

/// The given mask as an addend, which hides the keys that it is too short for; no value if none.
Value given_bias(const Node& node, const Value& q, const Dim& keys) {
  const Value mask = node.optional_input(3);
  if (!mask) return {};
  Value bias = with_rank(as_bias(mask, q), 1);
  if (bias.dim(-1) != keys && bias.dim(-1) < keys)
    bias = pad(bias, bias.rank() - 1, 0, keys - bias.dim(-1), like(bias, -kInfinity));
  return broadcast_to(bias, {q.dim(0), q.dim(1), q.dim(2), keys});
}

/// The output, and then each stage that `qk_matmul_output_mode` can name.
std::array<Value, 5> attention_stages(const Node& node, const CachedAttention& a) {
  const Value scores = attention_scores(a.q, a.k, a.scale);
  const Value capped = soft_capped(scores, a.softcap);
  Value bias = a.bias;
  if (const Value visible = visible_keys(node, a.lengths, scores))
    bias = plus_optional(broadcast_to(as_bias(visible, scores), scores.shape()), bias);
  const Value logits = plus_optional(capped, bias);
  const DType precision = node.type_attr("softmax_precision", a.q.dtype());
  Value weights = cast(normalize(NormKind::softmax, cast(logits, precision), 3), a.q.dtype());
  if (a.may_hide_rows) weights = select(ir::wholly_masked_rows(bias), like(a.q, 0), weights);
  return {weighted_values(weights, a.v), scores, capped, logits, weights};
}

Values lower_attention(const Node& node) {
  const Value q = by_head(node, 0, "q_num_heads");
  Value k = by_head(node, 1, "kv_num_heads"), v = by_head(node, 2, "kv_num_heads");
  if (node.optional_input(4) || node.optional_input(5)) {
    k = ir::concat({node.input(4), k}, 2);
    v = ir::concat({node.input(5), v}, 2);
  }
  const Value lengths = node.optional_input(6);
  CachedAttention attention{
      .q = q,
      .k = k,
      .v = cast(v, q.dtype()),
      .starts = {},
      .lengths = lengths ? checked_lengths(flattened(lengths), k.dim(2)) : Value(),
      .band = band_of(node),
      .scale = node.find_attr<float>("scale"),
      .softcap = std::max(node.float_attr("softcap", 0), 0.0),
      .bias = given_bias(node, q, k.dim(2))};
  const auto [before, after] = attention.band;
  attention.may_hide_rows = attention.bias || lengths || before;

  const std::array stages = attention_stages(node, attention);
  const int64_t stage = node.int_attr("qk_matmul_output_mode", 0);
  if (stage < 0 || stage + 1 >= std::ssize(stages)) {
    fail(ErrorKind::unsupported, "qk_matmul_output_mode {} is not supported", stage);
  }
  Value y = stages.front();
  // Lengths and windows spare keys from being read, and need no stored mask.
  if (lengths || before || after.value_or(0) > 0) {
    attention.starts = first_positions(node, attention.lengths, q.dim(2));
    if (!lengths) attention.lengths = ir::size_scalar(k.dim(2));
    y = attend(attention);
  }
  return {node.input(0).rank() == 3 ? join_heads(y) : y, k, v, stages.at(stage + 1)};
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
  // Kernels need a constant head size, which a guard on the quotient alone would not give.
  const Dim head_size = divide_evenly(x.dim(2).specialize(), heads, "the hidden size");
  return move_axis(split_axis(x, 2, {heads, head_size}), 2, 1);
}

Value join_heads(const Value& x) { return merge_axes(move_axis(x, 1, 2), 2, 4); }

Value attention_scores(const Value& q, const Value& k, std::optional<double> scale) {
  const double factor = scale.value_or(1 / std::sqrt(q.dim(3).specialize()));
  const Value keys = transposed(with_heads(k, q.dim(1)));
  // In the order in which nothing overflows unless the result does.
  return std::abs(factor) < 1 ? matmul(q * factor, keys) : matmul(q, keys) * factor;
}

Value soft_capped(const Value& scores, double cap) {
  return cap > 0 ? map(MapOp::tanh, {scores / cap}) * cap : scores;
}

Value only_visible(const Value& scores, const Value& visible) {
  return select(broadcast_to(visible, scores.shape()), scores, like(scores, -kInfinity));
}

Value weighted_values(const Value& weights, const Value& v) {
  const Value fixed = reshape(v, {v.dim(0), v.dim(1), v.dim(2), v.dim(3).specialize()});
  return matmul(weights, with_heads(fixed, weights.dim(1)));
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

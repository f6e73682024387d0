// The attention of ONNX Runtime's language models, where each sequence has its own length in a
// KV cache that may be longer than any.
#include <array>

#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

/// RoPE of `x [B, H, S, D]`, by the rows of the tables that `positions [B or 1, S]` pick.
Value rope_at(const Value& x, const Value& positions, const Value& cos, const Value& sin,
              bool interleaved) {
  require_rank(cos, "cos_cache", 2, 2);
  require_shape(sin, "sin_cache", cos.shape());
  if (cos.dim(1) * 2 > x.dim(3)) {
    fail(ErrorKind::invalid_argument, "a cache of shape {} is too wide for heads of {} elements",
         cos.shape(), x.dim(3));
  }
  const auto rows = [&](const Value& cache) { return unsqueeze(take(cache, positions, 0), 1); };
  return apply_rope(x, rows(cos), rows(sin), interleaved);
}

// A lone position is that of the first token.
Value lower_rotary_embedding(const Node& node) {
  const Value& input = node.input(0);
  const Value& given = node.input(1);
  const Value& cos = node.input(2);
  require_rank(input, "the input", 3, 4);
  require_rank(cos, "cos_cache", 2, 2);
  if (const double scale = node.float_attr("scale", 1); scale != 1 && scale != 0)
    fail(ErrorKind::unsupported, "scale is {}, but must be 1, or 0 for none", scale);
  Value x = input;
  if (input.rank() == 3) {
    const bool is_stated = node.int_attr("num_heads", 0) != 0;
    x = split_heads(input, is_stated ? node.count_attr("num_heads")
                                     : divide_evenly(input.dim(2), cos.dim(1) * 2, "the width"));
  }
  const Value positions = given.rank() < 2 ? as_scalar(given) + iota_along(1, 2, x.dim(2)) : given;
  if (given.rank() >= 2) require_shape(given, "position_ids", {x.dim(0), x.dim(2)});
  const int64_t rotary_size = node.int_attr("rotary_embedding_dim", 0);
  if (rotary_size < 0 || rotary_size % 2 != 0 || rotary_size > cos.dim(1) * 2) {
    fail(ErrorKind::invalid_argument, "a cache of shape {} does not rotate {} elements",
         cos.shape(), rotary_size);
  }
  require_shape(node.input(3), "sin_cache", cos.shape());
  const auto used = [&](const Value& cache) {
    return rotary_size == 0 ? cache : slice(cache, 1, 0, rotary_size / 2);
  };
  const Value y =
      rope_at(x, positions, used(cos), used(node.input(3)), node.flag_attr("interleaved"));
  return input.rank() == 3 ? join_heads(y) : y;
}

/// The query, key and value by head, from three inputs or from one that holds them side by side.
std::array<Value, 3> projections(const Node& node) {
  const int64_t heads = node.count_attr("num_heads"), kv_heads = node.count_attr("kv_num_heads");
  const auto by_head = [&](size_t index, int64_t count) {
    require_rank(node.input(index), "an input", 3, 3);
    return split_heads(node.input(index), count);
  };
  if (node.has_input(1)) return {by_head(0, heads), by_head(1, kv_heads), by_head(2, kv_heads)};
  const Value all = by_head(0, heads + 2 * kv_heads);
  return {slice(all, 1, 0, heads), slice(all, 1, heads, kv_heads),
          slice(all, 1, heads + kv_heads, kv_heads)};
}

/// A KV cache of `length`: each sequence's first `seen [B, 1, 1, 1]` entries of `past`, then those
/// of `fresh`, then zeros.
Value appended(const Value& past, const Value& fresh, const Value& seen, const Dim& length) {
  const auto entries = [](const Value& x, const Value& at) {
    const Value within = clamp(at, like(at, 0), ir::size_scalar(x.dim(2) - 1));
    return x.dim(2) == 0 ? like(x, 0) : take_along(x, within, 2);
  };
  const Value position = iota_along(2, 4, length);
  const Value place = position - seen;
  Value cache =
      select(place < ir::size_scalar(fresh.dim(2)), entries(fresh, place), like(fresh, 0));
  if (past) {
    require_shape(past, "the cache", {fresh.dim(0), fresh.dim(1), past.dim(2), fresh.dim(3)});
    cache = select(place < 0, entries(past, position), cache);
  }
  return broadcast_to(cache, {fresh.dim(0), fresh.dim(1), length, fresh.dim(3)});
}

/// With a sink, one more logit for each head takes a share of the weight and gives nothing.
Value attention_weights(const Node& node, const Value& logits) {
  const Value sinks = node.optional_input(11);
  if (!sinks && node.int_attr("smooth_softmax", 0) != 1) {
    return normalize(NormKind::softmax, logits, 3);
  }
  const Value sink = sinks ? per_channel(sinks, logits) : like(logits, 0);
  return slice(normalize(NormKind::softmax, pad(logits, 3, 0, 1, sink), 3), 3, 0, logits.dim(3));
}

/// `x` with each head RMS-normalized, if the node has input `index` for its gain.
Value with_head_norm(const Node& node, const Value& x, size_t index) {
  if (!node.has_input(index)) return x;
  require_shape(node.input(index), "a norm's weight", {x.dim(3)});
  const double epsilon = node.float_attr(index == 14 ? "q_norm_epsilon" : "k_norm_epsilon",
                                         node.float_attr("qk_norm_epsilon", 1e-6F));
  return normalize(NormKind::rms, x, 3, epsilon) * node.input(index);
}

// ONNX Runtime writes out these attributes' defaults in every model that it saves.
void require_plain_cache(const Node& node) {
  node.choice_attr("k_quant_type", {"NONE"});
  node.choice_attr("v_quant_type", {"NONE"});
  if (node.flag_attr("sliding_window_cache") || node.has_input(12) || node.has_input(13)) {
    fail(ErrorKind::unsupported, "a cache that slides or is quantized is not supported");
  }
}

Values lower_group_query_attention(const Node& node) {
  require_plain_cache(node);
  auto [q, k, v] = projections(node);
  q = with_head_norm(node, q, 14);
  k = with_head_norm(node, k, 15);
  const Dim batch = q.dim(0);
  const Dim fresh = q.dim(2);
  const Dim total = node.size(node.input(6));
  const Value past_keys = node.optional_input(3);
  const Value last = flattened(node.input(5));
  require_shape(last, "seqlens_k", {batch});
  require_shape(k, "the key, split into heads,", {batch, k.dim(1), fresh, q.dim(3)});
  if (past_keys) require_rank(past_keys, "past_key", 4, 4);
  const Dim capacity = past_keys ? past_keys.dim(2) : 0;
  if (total < fresh || total > capacity + fresh) {
    fail(ErrorKind::invalid_argument,
         "total_sequence_length is {}, for {} new tokens and a cache of {}", total, fresh,
         capacity);
  }
  // A prompt is padded on its right, so it may be longer than its stated length. The lookup
  // reports a length beyond the total.
  const Value lengths = take(ir::iota(total), cast(last, DType::i64), 0) + 1;
  const Value seen = with_rank(maximum(lengths - ir::size_scalar(fresh), like(lengths, 0)), 4);
  const Value query = seen + iota_along(2, 4, fresh);
  const Value key = ir::iota(total);
  if (node.flag_attr("do_rotary")) {
    const Value positions = node.has_input(9) ? node.input(9) : reshape(query, {batch, fresh});
    require_shape(positions, "position_ids", {batch, fresh});
    for (Value* x : {&q, &k}) {
      *x = rope_at(*x, positions, node.input(7), node.input(8),
                   node.flag_attr("rotary_interleaved"));
    }
  }
  const Value keys = appended(past_keys, k, seen, max(capacity, total));
  const Value values = appended(past_keys ? node.input(4) : Value(), v, seen, keys.dim(2));

  Value scores = attention_scores(q, slice(keys, 2, 0, total), stated_scale(node));
  if (const double cap = node.float_attr("softcap", 0); cap > 0) {
    scores = map(MapOp::tanh, {scores / cap}) * cap;
  }
  if (const Value bias = node.optional_input(10)) {
    require_rank(bias, "attention_bias", 4, 4);
    scores = plus_optional(scores, bias.dim(3) > total ? slice(bias, 3, 0, total) : bias);
  }
  Value visible = node.flag_attr("causal", true) ? key <= query : key < with_rank(lengths, 4);
  if (const int64_t window = node.int_attr("local_window_size", -1); window > 0) {
    visible = visible & (query - key < ir::integer_scalar(window));
  }
  const Value logits = only_visible(scores, visible);
  return {join_heads(weighted_values(attention_weights(node, logits), slice(values, 2, 0, total))),
          keys, values};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.GroupQueryAttention", lower_group_query_attention, 16,
     "causal do_rotary k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon "
     "k_norm_epsilon kv_cache_bit_width q_norm_epsilon "
     "qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"com.microsoft.RotaryEmbedding", lower_rotary_embedding, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
});

}  // namespace

std::span<const Operator> microsoft_group_query_attention_operators() { return kOperators; }

}  // namespace headrace::ops

// The attention of ONNX Runtime's language models, where each sequence has its own length in a
// KV cache that may be longer than any.
#include "ops/microsoft/group_query_attention.h"

#include <algorithm>
#include <array>

#include "ir/attention.h"
#include "lower/composite.h"
#include "ops/families.h"
#include "ops/microsoft/cache_format.h"
#include "ops/microsoft/rotary_embedding.h"
#include "ops/nn/attention.h"
#include "ops/nn/kv_cache.h"

namespace headrace::ops {
namespace {

/// The inputs of GroupQueryAttention.
enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryGain,
  kKeyGain,
  kQueryCounts,
  kInputCount,
};

/// The heads of the queries and then those of the keys, so that one step can rotate both. They
/// mostly lie so already, in the result of one matmul.
Value queries_and_keys(const Node& node, const Projections& given) {
  const Dim heads = given.q.dim(1) + given.k.dim(1);
  const Dim width = heads * given.q.dim(3);
  const Value& first = node.input(kQuery);
  if (!node.has_input(kKey)) return split_heads(slice(first, 2, 0, width), heads);
  const Value rows = ir::concat({as_matrix(first, 2), as_matrix(node.input(kKey), 2)}, 1);
  return split_heads(reshape(rows, {first.dim(0), first.dim(1), width}), heads);
}

/// With the norms and RoPE that the node asks for. Each sequence begins at its `starts`.
Projections positioned(const Node& node, const Projections& given, const Value& starts) {
  const Value q = with_head_norm(node, given.q, kQueryGain, "q_norm_epsilon");
  const Value k = with_head_norm(node, given.k, kKeyGain, "k_norm_epsilon");
  if (!node.flag_attr("do_rotary")) return {q, k, given.v};
  const Value positions = node.has_input(kPositions) ? node.input(kPositions)
                                                     : unsqueeze(starts, 1) + ir::iota(q.dim(2));
  require_shape(positions, "position_ids", {q.dim(0), q.dim(2)});
  const auto rotated = [&](const Value& x) {
    return rope_at(x, positions, node.input(kCos), node.input(kSin),
                   node.flag_attr("rotary_interleaved"));
  };
  if (k.dim(2) != q.dim(2)) return {rotated(q), k, given.v};
  if (!(q == given.q) || !(k == given.k)) return {rotated(q), rotated(k), given.v};
  const Value both = rotated(queries_and_keys(node, given));
  return {slice(both, 1, 0, q.dim(1)), slice(both, 1, q.dim(1), k.dim(1)), given.v};
}

/// For each sequence, its number of tokens before the call and after it.
struct Progress {
  Value seen;
  Value lengths;
};

// A prompt is padded on its right, so it may be longer than its stated length.
Progress progress_of(const Node& node, const Dim& batch, const Dim& queries, const Dim& total) {
  const Value last = flattened(node.input(kLastPositions));
  require_shape(last, "seqlens_k", {batch});
  const Value lengths = checked_lengths(last, total - 1) + 1;
  Value fresh = ir::size_scalar(queries);
  if (node.has_input(kQueryCounts)) {
    require_shape(node.input(kQueryCounts), "query_seqlens", {batch});
    fresh = checked_lengths(node.input(kQueryCounts), queries);
  }
  return {maximum(lengths - fresh, like(lengths, 0)), lengths};
}

/// How many of a sequence's `tokens` a sliding cache holds. It evicts all its slack at once.
Value resident_tokens(const Value& tokens, const Dim& capacity, int64_t window) {
  const Value evicted_at_once = ir::size_scalar(capacity - window + 1);
  const Value excess = maximum(tokens - ir::size_scalar(capacity), like(tokens, 0));
  return tokens - (excess + evicted_at_once - 1) / evicted_at_once * evicted_at_once;
}

/// Keys and values to attend to, and what the node returns of them.
struct Caches {
  Value keys, values;
  Value present_keys, present_values;
  Value dropped = {};  ///< For each sequence, the tokens before its first key; no value if none.
};

Value past_of(const Node& node, Input past, const Value& fresh) {
  if (!node.has_input(past)) return slice(fresh, 2, 0, 0);
  const Value& cache = storage_of(node.any_input(past));
  require_rank(cache, "the cache", 4, 4);
  require_shape(cache, "the cache",
                {fresh.dim(0), fresh.dim(1), node.any_input(kPastKey).dim(2), fresh.dim(3)});
  return cache;
}

Caches full_caches(const Node& node, const Projections& fresh, const Progress& progress,
                   const Dim& total) {
  const Value past_keys = past_of(node, kPastKey, fresh.k);
  const Value past_values = past_of(node, kPastValue, fresh.v);
  const Dim& capacity = past_keys.dim(2);
  const Dim added = fresh.k.dim(2);
  if (total < fresh.q.dim(2) || total > capacity + added) {
    fail(ErrorKind::invalid_argument,
         "total_sequence_length is {}, for {} new tokens and a cache of {}", total, fresh.q.dim(2),
         capacity);
  }
  // A layer that borrows another's cache brings no keys of its own.
  if (added != fresh.q.dim(2)) return {past_keys, past_values, past_keys, past_values};
  const Dim length = max(capacity, total);
  const Value starts = node.has_input(kQueryCounts)
                           ? checked_lengths(progress.seen, min(capacity, length - added))
                           : progress.seen;
  const Value keys = ir::append(past_keys, fresh.k, starts, length);
  const Value values = ir::append(past_values, fresh.v, starts, length);
  return {keys, values, keys, values};
}

/// Of window size: the latest tokens lie in order from the first row on.
Caches sliding_caches(const Node& node, const Projections& fresh, const Progress& progress) {
  const Value past_keys = past_of(node, kPastKey, fresh.k);
  const Dim& capacity = past_keys.dim(2);
  const int64_t window = node.int_attr("local_window_size", -1);
  if (window <= 0 || capacity < window) {
    fail(ErrorKind::invalid_argument, "a sliding cache of {} tokens cannot hold a window of {}",
         capacity, window);
  }
  const Value resident = resident_tokens(progress.lengths, capacity, window);
  if (fresh.k.dim(2) != fresh.q.dim(2)) {
    const Value past_values = past_of(node, kPastValue, fresh.v);
    return {past_keys, past_values, past_keys, past_values, progress.lengths - resident};
  }
  const Value held = resident_tokens(progress.seen, capacity, window);
  const Dim length = capacity + fresh.k.dim(2);
  const Value keys = ir::append(past_keys, fresh.k, held, length);
  const Value values = ir::append(past_of(node, kPastValue, fresh.v), fresh.v, held, length);

  const Value dropped = progress.seen - held;
  const Value row = iota_along(2, 4, capacity);
  const Value is_kept = row < with_rank(resident, 4);
  const Value source = row + with_rank(progress.lengths - resident - dropped, 4);
  const auto slid = [&](const Value& cache) {
    return select(is_kept, take_along(cache, select(is_kept, source, row), 2), like(cache, 0));
  };
  return {keys, values, slid(keys), slid(values), dropped};
}

/// The columns of the bias, which are positions in the whole sequence, for the keys of `caches`.
Value bias_for(const Node& node, const Caches& caches, const Dim& total) {
  Value bias = node.optional_input(kBias);
  if (!bias) return {};
  require_rank(bias, "attention_bias", 4, 4);
  if (bias.dim(3) < total) {
    fail(ErrorKind::invalid_argument, "attention_bias has shape {}, for {} keys", bias.shape(),
         total);
  }
  if (!caches.dropped) return bias;
  const Value position = with_rank(caches.dropped, 4) + ir::iota(caches.keys.dim(2));
  return take_along(bias, minimum(position, ir::size_scalar(total - 1)), 3);
}

Value sinks_of(const Node& node, const Value& q) {
  if (node.has_input(kSinks)) return node.input(kSinks);
  return node.int_attr("smooth_softmax", 0) == 1 ? filled({q.dim(1)}, 0, q.dtype()) : Value();
}

Values lower_group_query_attention(const Node& node) {
  const Projections given = projections(node);
  const Dim batch = given.q.dim(0);
  const Dim queries = given.q.dim(2);
  const Dim added = given.k.dim(2) == queries || given.k.dim(2) != 0 ? queries : 0;
  require_shape(given.k, "the key, split into heads,",
                {batch, given.k.dim(1), added, given.q.dim(3)});
  require_shape(given.v, "the value, split into heads,",
                {batch, given.k.dim(1), added, given.v.dim(3)});
  const Dim total = node.size(node.input(kTotalLength));
  const Progress progress = progress_of(node, batch, queries, total);
  const Projections fresh = positioned(node, given, progress.seen);
  const CacheFormat key_format(node, "k", kPastKey, kKeyScale, fresh.k);
  const CacheFormat value_format(node, "v", kPastValue, kValueScale, fresh.v);
  const Projections stored{fresh.q, key_format.stored(fresh.k), value_format.stored(fresh.v)};
  const Caches caches = node.flag_attr("sliding_window_cache")
                            ? sliding_caches(node, stored, progress)
                            : full_caches(node, stored, progress, total);
  // A quantized cache is decoded only as far as it is in use.
  const auto decoded = [&](const CacheFormat& format, const Value& cache) {
    if (!key_format.is_quantized() && !value_format.is_quantized()) return cache;
    return format.loaded(caches.dropped ? cache : slice(cache, 2, 0, min(total, cache.dim(2))));
  };
  const Value keys = decoded(key_format, caches.keys);

  const bool is_causal = node.flag_attr("causal", true);
  const int64_t window = node.int_attr("local_window_size", -1);
  const auto in_cache = [&](const Value& tokens) {
    return caches.dropped ? tokens - caches.dropped : tokens;
  };
  const Value starts =
      caches.keys.is<ir::Append>() ? caches.keys.input(2) : in_cache(progress.seen);
  // The padding of a prompt attends to itself too.
  const Value lengths = is_causal && same(added, queries) ? starts + ir::size_scalar(queries)
                                                          : in_cache(progress.lengths);
  const Value y = attend(
      {.q = fresh.q,
       .k = keys,
       .v = decoded(value_format, caches.values),
       .starts = starts,
       .lengths = keys == caches.keys ? lengths : minimum(lengths, ir::size_scalar(keys.dim(2))),
       .band = {.before = window > 0 ? band_side(window - 1) : std::nullopt,
                .after = is_causal ? std::optional(0) : std::nullopt},
       .scale = stated_scale(node),
       .softcap = std::max(node.float_attr("softcap", 0), 0.0),
       .bias = bias_for(node, caches, total),
       .sinks = sinks_of(node, fresh.q)});
  return {join_heads(y), key_format.labelled(caches.present_keys),
          value_format.labelled(caches.present_values)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.GroupQueryAttention", lower_group_query_attention, kInputCount,
     "causal do_rotary k_quant_type kv_num_heads local_window_size num_heads qk_norm_epsilon "
     "k_norm_epsilon kv_cache_bit_width q_norm_epsilon "
     "qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type"},
});

}  // namespace

Projections projections(const Node& node) {
  const int64_t heads = node.count_attr("num_heads"), kv_heads = node.count_attr("kv_num_heads");
  const auto by_head = [&](size_t index, int64_t count) {
    require_rank(node.input(index), "an input", 3, 3);
    return split_heads(node.input(index), count);
  };
  if (node.has_input(kKey))
    return {by_head(kQuery, heads), by_head(kKey, kv_heads), by_head(kValue, kv_heads)};
  const Value all = by_head(kQuery, heads + 2 * kv_heads);
  return {slice(all, 1, 0, heads), slice(all, 1, heads, kv_heads),
          slice(all, 1, heads + kv_heads, kv_heads)};
}

Value with_head_norm(const Node& node, const Value& x, size_t gain, std::string_view epsilon_name) {
  if (!node.has_input(gain)) return x;
  require_shape(node.input(gain), "a norm's weight", {x.dim(3)});
  const double epsilon = node.float_attr(epsilon_name, node.float_attr("qk_norm_epsilon", 1e-6F));
  return normalize(NormKind::rms, x, 3, epsilon) * node.input(gain);
}

std::span<const Operator> microsoft_group_query_attention_operators() { return kOperators; }

}  // namespace headrace::ops

// Attention over a KV cache of pages, which the sequences of a continuous batch share. New rows are
// written in place; each sequence's pages are then gathered side by side, and attended to as usual.
#include <algorithm>
#include <array>

#include "lower/composite.h"
#include "ops/families.h"
#include "ops/microsoft/cache_format.h"
#include "ops/microsoft/group_query_attention.h"
#include "ops/microsoft/ragged_batch.h"
#include "ops/microsoft/rotary_embedding.h"
#include "ops/nn/attention.h"
#include "ops/nn/kv_cache.h"

namespace headrace::ops {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kKeyCache,
  kValueCache,
  kOffsets,
  kPastLengths,
  kPageTable,
  kCos,
  kSin,
  kSlots,
  kSinks,
  kQueryGain,
  kKeyGain,
  kKeyScale,
  kValueScale,
  kBounds,
  kInputCount,
};

/// What the caller promises of the new tokens and of the keys of any one sequence; 0 if nothing.
/// These are read back once for all layers, where exact figures would break the graph in each.
struct Bounds {
  Dim queries = 0;
  Dim keys = 0;
};

Bounds bounds_of(const Node& node) {
  if (!node.has_input(kBounds)) return {};
  const Shape given = node.sizes(node.input(kBounds));
  if (given.size() < 2)
    fail(ErrorKind::invalid_argument, "attention_metadata has under 2 elements");
  return {given[0], given[1]};
}

/// How many earlier keys a query sees; all if not set.
std::optional<int64_t> keys_before(const Node& node) {
  const int64_t window = node.int_attr("local_window_size", -1);
  return window > 0 ? band_side(window - 1) : std::nullopt;
}

/// Where the tokens of a call lie in the pages.
class Pages {
 public:
  Pages(const Node& node, const RaggedBatch& batch, const Dim& most_keys)
      : table_(cast(node.input(kPageTable), DType::i64)) {
    const Value& cache = node.any_input(kKeyCache);
    require_rank(cache, "key_cache", 4, 4);
    require_rank(table_, "block_table", 2, 2);
    require_shape(table_, "block_table", {batch.sequences(), table_.dim(1)});
    require_shape(node.input(kPastLengths), "past_seqlens", {batch.sequences()});
    const int64_t page_size = cache.dim(1).specialize();
    if (page_size == 0 || table_.dim(1) == 0)
      fail(ErrorKind::invalid_argument, "there are no pages");
    const Value size = ir::integer_scalar(page_size);
    const Dim pages =
        most_keys > 0 ? min(ceil_div(most_keys, page_size), table_.dim(1)) : table_.dim(1);
    starts_ = checked_lengths(node.input(kPastLengths), pages * page_size);
    lengths_ = checked_lengths(starts_ + batch.lengths(), pages * page_size);
    const Value is_token = batch.places() < take(batch.lengths(), batch.owners(), 0);
    positions_ = select(is_token, take(starts_, batch.owners(), 0) + batch.places(), like(size, 0));

    Value slots;
    if (node.has_input(kSlots)) {
      require_shape(node.input(kSlots), "slot_mapping", positions_.shape());
      slots = cast(node.input(kSlots), DType::i64);
      const Value is_skipped = ~is_token | (slots < 0);
      const Dim count = checked_size(node.size(sum(cast(~is_skipped, DType::i64), {0})));
      written_ = take(argsort(is_skipped, 0, slots.dim(0), false), ir::iota(count), 0);
    } else {
      slots =
          gather(table_, {batch.owners(), positions_ / size}) * size + floor_mod(positions_, size);
      // A token that has no place repeats the write of the first that has.
      const Value is_skipped = ~is_token | (slots < 0);
      written_ = select(is_skipped, argsort(is_skipped, 0, 1, false), ir::iota(slots.dim(0)));
    }
    slots_ = checked_lengths(take(slots, written_, 0), cache.dim(0) * page_size - 1);
    const Value in_use = (reduce(ReduceOp::maximum, lengths_, {0}) + (size - 1)) / size;
    table_ = take(table_, ir::iota(most_keys > 0 ? pages : checked_size(node.size(in_use))), 1);

    const Value page_starts = ir::iota(table_.dim(1)) * size;
    is_seen_ = (page_starts < unsqueeze(lengths_, 1)) & unsqueeze(batch.lengths() > 0, 1);
    if (const auto before = keys_before(node))
      is_seen_ =
          is_seen_ & (unsqueeze(starts_ - ir::integer_scalar(*before), 1) < page_starts + size);
    table_ = checked_lengths(select(is_seen_, table_, like(table_, 0)), cache.dim(0) - 1);
  }

  /// Of each token, in its sequence.
  const Value& positions() const { return positions_; }
  /// Of each sequence, before the call and after it.
  const Value& starts() const { return starts_; }
  const Value& lengths() const { return lengths_; }

  /// `cache` with the rows of `fresh [1, heads, tokens, head_size]`.
  Value written(const Value& cache, const Value& fresh) const {
    const Value rows = take(as_matrix(move_axis(fresh, 2, 1), 2), written_, 0);
    return reshape(scatter(as_matrix(cache, 2), slots_, rows, std::nullopt), cache.shape());
  }

  /// `[sequences, heads, keys, head_size]`. A page that no query sees is zeros, and need not be
  /// mapped.
  Value gathered(const Value& cache) const {
    const Value pages = select(with_rank(is_seen_, 5), take(cache, table_, 0), like(cache, 0));
    return move_axis(merge_axes(pages, 1, 3), 2, 1);
  }

 private:
  Value table_;    ///< As far as it is in use.
  Value is_seen_;  ///< For each of its entries.
  Value starts_;
  Value lengths_;
  Value positions_;
  Value written_;  ///< The tokens that are stored,
  Value slots_;    ///< and where.
};

/// As a batch of one.
Projections packed_projections(const Node& node) {
  Values inputs;
  for (const Input index : {kQuery, kKey, kValue}) {
    const Value x = node.optional_input(index);
    if (x) require_rank(x, "an input", 2, 2);
    if (x) require_shape(x, "an input", {node.input(kQuery).dim(0), x.dim(1)});
    inputs.push_back(x ? unsqueeze(x, 0) : x);
  }
  return projections(node.with_inputs(inputs));
}

/// With the norm and RoPE that the node asks for.
Value positioned(const Node& node, Value x, Input gain, const Value& positions) {
  x = with_head_norm(node, x, gain);
  if (!node.flag_attr("do_rotary")) return x;
  return rope_at(x, unsqueeze(positions, 0), node.input(kCos), node.input(kSin),
                 node.flag_attr("rotary_interleaved"));
}

Values lower_paged_attention(const Node& node) {
  node.choice_attr("kv_cache_layout", {"SEPARATE"});
  for (const char* name : {"k_cache_dtype", "v_cache_dtype"})
    node.choice_attr(name, {"", "float16", "bfloat16", "int8", "float8e4m3fn"});
  if (node.int_attr("rotary_offset", 0) != 0 || node.int_attr("v_head_size", 0) != 0)
    fail(ErrorKind::unsupported, "rotary_offset and v_head_size must be 0");
  const Projections given = packed_projections(node);
  const Bounds bounds = bounds_of(node);
  const RaggedBatch batch(node, node.input(kOffsets), given.q.dim(2), bounds.queries);
  const Pages pages(node, batch, bounds.keys);

  struct Updated {
    Value cache, gathered;
  };
  const auto update = [&](const char* kind, Input input, Input scales, const Value& fresh) {
    const CacheFormat format(node, kind, input, scales, fresh);
    const Value& past = storage_of(node.any_input(input));
    const Value& keys = node.any_input(kKeyCache);
    const Value rows = format.stored(fresh);
    require_shape(past, "a cache", {keys.dim(0), keys.dim(1), rows.dim(1), rows.dim(3)});
    const Value cache = pages.written(past, rows);
    return Updated{format.labelled(cache), format.loaded(pages.gathered(cache))};
  };
  const Updated keys =
      update("k", kKeyCache, kKeyScale, positioned(node, given.k, kKeyGain, pages.positions()));
  const Updated values = update("v", kValueCache, kValueScale, given.v);

  const Value q = positioned(node, given.q, kQueryGain, pages.positions());
  const Value capacity = ir::size_scalar(keys.gathered.dim(2));
  const Value y = attend(
      {.q = move_axis(batch.padded(move_axis(squeeze(q, 0), 1, 0)), 2, 1),
       .k = keys.gathered,
       .v = values.gathered,
       .starts = minimum(pages.starts(), capacity),
       .lengths = minimum(pages.lengths(), capacity),
       .band = {.before = keys_before(node),
                .after = node.flag_attr("is_causal", true) ? std::optional(0) : std::nullopt},
       .scale = stated_scale(node),
       .softcap = std::max(node.float_attr("softcap", 0), 0.0),
       .sinks = node.optional_input(kSinks),
       .may_hide_rows = true});
  return {batch.packed(join_heads(y)), keys.cache, values.cache};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.PagedAttention", lower_paged_attention, kInputCount,
     "do_rotary is_causal k_cache_dtype k_quant_type kv_cache_layout kv_num_heads "
     "local_window_size "
     "num_heads qk_norm_epsilon rotary_interleaved rotary_offset scale softcap v_cache_dtype "
     "v_head_size v_quant_type"},
});

}  // namespace

std::span<const Operator> microsoft_paged_attention_operators() { return kOperators; }

}  // namespace headrace::ops

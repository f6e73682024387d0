// Attention over a KV cache, in which each sequence has a length of its own.
#pragma once

#include <optional>

#include "ops/vocabulary.h"

namespace headrace::ops {

/// `ir::Attention` with a band, which says what the parts mean.
struct CachedAttention {
  ir::Value q, k, v;
  ir::Value starts;
  ir::Value lengths;
  ir::Attention::Band band;
  std::optional<double> scale = std::nullopt;  ///< By default, one over the root of the head size.
  double softcap = 0;
  ir::Value bias = {};  ///< Broadcasts to the scores, but may have any number of keys.
  ir::Value sinks = {};
  /// Whether a query may see no key, which then gives zeros.
  bool may_hide_rows = false;
};

/// `[batch, heads, queries, head_size]`. It costs the keys in use, and not the cache's capacity.
ir::Value attend(const CachedAttention& attention);

/// A side of a band from an attribute in which a negative number means no limit.
std::optional<int64_t> band_side(int64_t keys);

/// `lengths` as int64, with an error at run time for any outside 0 to `most`.
ir::Value checked_lengths(const ir::Value& lengths, const Dim& most);

}  // namespace headrace::ops

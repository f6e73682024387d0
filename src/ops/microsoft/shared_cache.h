// A KV cache of fixed capacity whose sequences all have one length, as the multi-head operators
// keep it when past and present share a buffer.
#pragma once

#include "ops/nn/kv_cache.h"

namespace headrace::ops {

class SharedCache {
 public:
  /// `indirection [prompts, beams, length]` names the beam that holds each of a beam's earlier
  /// tokens; it may be no value. `q` is `[batch, heads, new tokens, head_size]`.
  SharedCache(const ir::Value& past_length, const ir::Value& indirection, const Dim& capacity,
              const ir::Value& q);

  /// `past` with the `fresh` rows after its tokens.
  ir::Value appended(const ir::Value& past, const ir::Value& fresh) const;
  /// Over such caches. It fills in the starts and lengths.
  ir::Value attend(CachedAttention attention) const;
  /// The rows of such a cache that each beam sees. Their number is read back to the host.
  ir::Value in_use(const Node& node, const ir::Value& cache) const;

 private:
  ir::Value by_beam(const ir::Value& cache) const;

  Dim capacity_;
  Dim added_;
  ir::Value start_;
  ir::Value sources_;  ///< `[batch, 1, capacity, 1]`: where each row lies; no value if in its own.
};

}  // namespace headrace::ops

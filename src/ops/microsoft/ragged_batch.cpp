#include "ops/microsoft/ragged_batch.h"

#include "ops/nn/kv_cache.h"

namespace headrace::ops {

RaggedBatch::RaggedBatch(const Node& node, const Value& offsets, const Dim& tokens,
                         const Dim& bound) {
  require_rank(offsets, "the cumulative lengths", 1, 1);
  if (offsets.dim(0) < 2 || tokens < 1)
    fail(ErrorKind::invalid_argument, "the batch has no sequences, or no tokens");
  const Dim count = offsets.dim(0) - 1;
  const Value bounds = checked_lengths(offsets, tokens);
  const Value ends = slice(bounds, 0, 1, count);
  starts_ = slice(bounds, 0, 0, count);
  longest_ = bound > 0 ? min(bound, tokens) : tokens;
  lengths_ = checked_lengths(ends - starts_, longest_);
  if (bound <= 0)
    longest_ =
        checked_size(node.size(maximum(reduce(ReduceOp::maximum, lengths_, {0}), like(ends, 1))));
  // Tokens after the last sequence are padding, and count as places past its length.
  const Value is_later = slice(ends, 0, 0, count - 1) <= iota_along(0, 2, tokens);
  owners_ = flattened(sum(cast(is_later, DType::i64), {1}));
  places_ = maximum(ir::iota(tokens) - take(starts_, owners_, 0), like(ends, 0));
}

Value RaggedBatch::padded(const Value& x) const {
  require_rank(x, "an input", 1);
  if (x.dim(0) != places_.dim(0))
    fail(ErrorKind::invalid_argument, "an input has shape {}, for {} tokens", x.shape(),
         places_.dim(0));
  const Value place = ir::iota(longest_);
  const Value exists = place < unsqueeze(lengths_, 1);
  const Value tokens = select(exists, unsqueeze(starts_, 1) + place, like(place, 0));
  return select(with_rank(exists, x.rank() + 1), take(x, tokens, 0), like(x, 0));
}

Value RaggedBatch::packed(const Value& x) const {
  const Value place = minimum(places_, ir::size_scalar(longest_ - 1));
  return take(merge_axes(x, 0, 2), owners_ * ir::size_scalar(longest_) + place, 0);
}

}  // namespace headrace::ops

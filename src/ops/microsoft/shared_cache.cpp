#include "ops/microsoft/shared_cache.h"

#include "ir/attention.h"

namespace headrace::ops {

SharedCache::SharedCache(const Value& past_length, const Value& indirection, const Dim& capacity,
                         const Value& q)
    : capacity_(capacity), added_(q.dim(2)) {
  if (!past_length) fail(ErrorKind::invalid_model, "a shared buffer needs past_sequence_length");
  if (added_ > capacity)
    fail(ErrorKind::invalid_argument, "{} new tokens do not fit a cache of {}", added_, capacity);
  start_ = checked_lengths(as_scalar(past_length), capacity - added_);
  if (!indirection) return;
  require_rank(indirection, "cache_indirection", 3, 3);
  const Dim& beams = indirection.dim(1);
  if (beams == 1) return;
  require_shape(indirection, "cache_indirection",
                {divide_evenly(q.dim(0), beams, "the batch"), beams, capacity});
  const Value is_earlier = ir::iota(capacity) < start_;
  const Value beam = select(is_earlier, cast(indirection, DType::i64), iota_along(1, 3, beams));
  const Value first_beam = iota_along(0, 3, indirection.dim(0)) * ir::size_scalar(beams);
  sources_ = reshape(first_beam + checked_lengths(beam, beams - 1), {q.dim(0), 1, capacity, 1});
}

Value SharedCache::appended(const Value& past, const Value& fresh) const {
  require_shape(past, "the cache", {fresh.dim(0), fresh.dim(1), capacity_, fresh.dim(3)});
  require_shape(fresh, "a new key or value", {fresh.dim(0), fresh.dim(1), added_, fresh.dim(3)});
  return ir::append(past, fresh, broadcast_to(start_, {past.dim(0)}), capacity_);
}

Value SharedCache::attend(CachedAttention attention) const {
  attention.k = by_beam(attention.k);
  attention.v = by_beam(attention.v);
  attention.starts = start_;
  attention.lengths = start_ + ir::size_scalar(added_);
  return ops::attend(attention);
}

Value SharedCache::in_use(const Node& node, const Value& cache) const {
  return slice(by_beam(cache), 2, 0, min(checked_size(node.size(start_)) + added_, capacity_));
}

Value SharedCache::by_beam(const Value& cache) const {
  return sources_ ? take_along(cache, sources_, 0) : cache;
}

}  // namespace headrace::ops

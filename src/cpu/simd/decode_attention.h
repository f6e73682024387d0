// Attention for a few queries, which would leave a panel's lanes empty. Here lanes run along the
// head, and then along the keys.
#pragma once

#include "cpu/simd/row_tiles.h"
#include "cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Adds neighbouring lanes of `Count` vectors until they fill one. With `kLanes` vectors, lane `i`
/// is the sum of vector `i`.
template <int Count>
HWY_INLINE Vector transposed_sums(const Vector* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Count > 1) {
    const Vector low = transposed_sums<Count / 2>(vectors);
    const Vector high = transposed_sums<Count / 2>(vectors + Count / 2);
    return hn::ConcatEven(kTag, high, low) + hn::ConcatOdd(kTag, high, low);
  }
#endif
  return vectors[0];
}

inline HWY_FLATTEN void score_keys(const KeyScores& given) {
  const KeyScores p = given;  // A copy, which stores cannot be thought to change.
  constexpr int64_t kKeysAhead = 16;
  constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
  int64_t key = 0;
  for (; key + kLanes <= p.key_count; key += kLanes) {
    for (int64_t q = 0; q < p.query_count; ++q) {
      // Each query fetches a share of the keys to come, so that memory is never idle.
      for (int64_t k = q; k < kLanes; k += p.query_count) {
        for (int64_t d = 0; d < p.head_size; d += kLineFloats)
          __builtin_prefetch(p.keys[key + kKeysAhead + k] + d);
      }
      RegisterTile<1, kLanes> products;
      products.fill(0);
      for (int64_t d = 0; d < p.head_size; d += kLanes) {
        const Vector query = load(p.queries[q] + d);
        const float* line = p.keys[key] + d;
        products.for_each([&](Vector& sum, int, int64_t) {
          sum = hn::MulAdd(query, load(line), sum);
          line += p.keys.stride;
        });
      }
      store(transposed_sums<kLanes>(products.sums[0]) * splat(p.scale), p.scores[q] + key);
    }
  }
  for (int64_t q = 0; q < p.query_count; ++q) {
    dot_rows(p.keys.from(key, 0), p.key_count - key, p.queries[q], p.head_size, p.scale,
             p.scores[q] + key);
  }
}

inline HWY_FLATTEN SoftmaxPart partial_softmax(float* scores, int64_t count) {
  SoftmaxPart part{reduce(ir::ReduceOp::maximum, scores, count), 0};
  if (!std::isfinite(part.maximum)) {
    std::fill_n(scores, count, 0.0F);
    return {part.maximum, part.maximum == -kInfinity ? 0 : std::numeric_limits<float>::quiet_NaN()};
  }
  map_abreast(scores, scores, count, [&](const Vectors& some) {
    return decay(each([&](Vector score) { return score - splat(part.maximum); }, some));
  });
  part.total = reduce(ir::ReduceOp::sum, scores, count);
  const Vector factor = splat(1 / part.total);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    store(load(scores + i, lanes) * factor, scores + i, lanes);
  });
  return part;
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

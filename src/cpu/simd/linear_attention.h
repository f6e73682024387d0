// The recurrence of linear attention. Columns of the state never meet, so a strip of them goes
// through all the tokens while it stays in the first-level cache.
#pragma once

#include "cpu/simd/array_routines.h"
#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// `Width` vectors of columns. Only a lone vector may have fewer `lanes`.
template <int Width>
HWY_FLATTEN void recur_strip(const LinearRecurrence& r, int64_t column, int64_t lanes = kLanes) {
  using Row = RegisterTile<1, Width>;
  if (Width > 1) lanes = kLanes;
  const int64_t size = r.key_size, width = r.width;
  const Rows<float> state{r.state + column, width};
  // The sum of the state's rows, each times `factor(row)`.
  const auto read = [&](const auto& factor) {
    Row sums;
    sums.fill(0);
    for (int64_t i = 0; i < size; ++i) {
      const Vector f = splat(factor(i));
      sums.for_each([&](Vector& sum, int, int64_t c) {
        sum = hn::MulAdd(f, load(state[i] + c, lanes), sum);
      });
    }
    return sums;
  };
  for (int64_t t = 0; t < r.tokens; ++t) {
    const float *key = r.keys + t * size, *decay = r.decays + t * size;
    const float* queries = r.queries + t * r.group * size;
    const Rows<float> results{r.results + t * r.group * width + column, width};
    Row update;
    if (r.rates != nullptr) update = read([&](int64_t i) { return key[i] * decay[i]; });
    update.for_each([&](Vector& v, int, int64_t c) {
      const Vector value = load(r.values + t * width + column + c, lanes);
      v = r.rates != nullptr ? splat(r.rates[t]) * (value - v) : value;
    });
    Row first;
    first.fill(0);
    for (int64_t i = 0; i < size; ++i) {
      const Vector kept = splat(decay[i]), k = splat(key[i]), q = splat(queries[i]);
      first.for_each([&](Vector& sum, int, int64_t c) {
        const Vector next =
            hn::MulAdd(k, update.sums[0][c / kLanes], kept * load(state[i] + c, lanes));
        store(next, state[i] + c, lanes);
        sum = hn::MulAdd(q, next, sum);
      });
    }
    first.write(results, {}, 0, 0, lanes);
    for (int64_t g = 1; g < r.group; ++g)
      read([&](int64_t i) { return queries[g * size + i]; }).write(results, {}, g, 0, lanes);
    for (int64_t i = 0; r.keeps_states && i < size; ++i)
      std::copy_n(state[i], Width * std::min(lanes, kLanes), state[(1 + t) * size + i]);
  }
}

inline void recur_linearly(const LinearRecurrence& r, int64_t first, int64_t end) {
  constexpr int kWidest = 4;
  for (; first + kWidest * kLanes <= end; first += kWidest * kLanes) recur_strip<kWidest>(r, first);
  for (; first < end; first += kLanes) recur_strip<1>(r, first, end - first);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

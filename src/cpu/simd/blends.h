// Weighted sums of runs of an array: resampling, and windows over few channels.
#pragma once

#include "cpu/simd/array_routines.h"
#include "cpu/simd/chain.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

template <int Width, class Source>
HWY_INLINE void blend_tile(const Source* source, std::span<const Tap> taps, float* target,
                           int64_t lanes = kLanes) {
  RegisterTile<1, Width> tile;
  tile.fill(taps.empty() ? 0.0F : -0.0F);  // Only -0 leaves every number as it is.
  for (const Tap& tap : taps) {
    const Vector weight = splat(tap.weight);
    tile.for_each([&](Vector& sum, int, int64_t c) {
      Vector x = load(source + tap.offset + c, lanes);
      if constexpr (std::is_integral_v<Source>) x = hn::ConvertTo(kTag, as_words(x));
      sum = hn::MulAdd(x, weight, sum);
    });
  }
  tile.for_each([&](Vector& sum, int, int64_t c) { store(sum, target + c, lanes); });
}

template <class Source>
HWY_FLATTEN void blend_rows(const Blend& b) {
  const auto* source = static_cast<const Source*>(b.source);
  for (int64_t r = 0; r + 1 < std::ssize(b.starts); ++r) {
    const std::span taps(b.taps + b.starts[r], b.taps + b.starts[r + 1]);
    float* target = b.result[r];
    int64_t c = 0;
    for (; c + 8 * kLanes <= b.columns; c += 8 * kLanes)
      blend_tile<8>(source + c, taps, target + c);
    for (; c + 2 * kLanes <= b.columns; c += 2 * kLanes)
      blend_tile<2>(source + c, taps, target + c);
    for (; c < b.columns; c += kLanes) blend_tile<1>(source + c, taps, target + c, b.columns - c);
  }
}

inline void blend(const Blend& b) {
  if (b.source_type == DType::u8) return blend_rows<uint8_t>(b);
  blend_rows<float>(b);
}

inline HWY_FLATTEN void largest_term(const Blend& b, float lowest) {
  const auto* source = static_cast<const float*>(b.source);
  for (int64_t r = 0; r + 1 < std::ssize(b.starts); ++r) {
    for_each_vector(b.columns, [&](int64_t c, int64_t lanes) {
      Vector largest = splat(lowest);
      for (const Tap& tap : std::span(b.taps + b.starts[r], b.taps + b.starts[r + 1]))
        largest = Maximum::of(largest, load(source + tap.offset + c, lanes) * splat(tap.weight));
      store(largest, b.result[r] + c, lanes);
    });
  }
}

template <class Op, bool HasWeights, int Width>
HWY_INLINE void slide_flat_tile(const FlatWindow& w, int64_t first, int64_t lanes = kLanes) {
  RegisterTile<Width, 1> tile;
  tile.fill(Op::kIdentity);
  const int64_t step = w.step;
  for (int64_t tap = 0; tap < std::ssize(w.offsets); ++tap) {
    const float* source = w.source + w.offsets[tap] + first;
    tile.for_each([&](Vector& sum, int v, int64_t) {
      const Vector x = load(source + v * step, lanes);
      sum = HasWeights ? hn::MulAdd(x, load(w.weights + tap * kLanes), sum) : Op::of(sum, x);
    });
  }
  // In order, so that each vector replaces the spare lanes of the one before.
  tile.for_each(
      [&](Vector& sum, int v, int64_t) { store(sum, w.result + first + v * step, lanes); });
}

template <class Op, bool HasWeights>
HWY_INLINE void slide_flat_row(const FlatWindow& w) {
  int64_t i = 0;
  for (; i + 7 * w.step + kLanes <= w.count; i += 8 * w.step)
    slide_flat_tile<Op, HasWeights, 8>(w, i);
  for (; i + 2 * w.step + kLanes <= w.count; i += 3 * w.step)
    slide_flat_tile<Op, HasWeights, 3>(w, i);
  for (; i < w.count; i += w.step) slide_flat_tile<Op, HasWeights, 1>(w, i, w.count - i);
}

template <class Op, bool HasWeights>
HWY_FLATTEN void slide_flat(const FlatWindow& window) {
  FlatWindow w = window;
  for (int64_t r = 0; r < window.rows; ++r) {
    w.source = window.source + r * window.source_stride;
    w.result = window.result + r * window.result_stride;
    slide_flat_row<Op, HasWeights>(w);
  }
}

inline void flat_sum(const FlatWindow& w) {
  if (w.weights != nullptr) return slide_flat<Sum, true>(w);
  slide_flat<Sum, false>(w);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

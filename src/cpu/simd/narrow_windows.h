// Convolutions that have too few filters in a group to fill a GEMM's vectors. Their vectors run
// along the input's channels instead, and the lanes are added up at the end.
#pragma once

#include "cpu/simd/array_routines.h"
#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline constexpr int kNarrowPixels = kPanelVectors > 2 ? 6 : 3;

/// Adds the products of one vector of channels with `Sets` sets of weights, from `set` on.
template <int Pixels, int Sets>
HWY_INLINE void add_window(RegisterTile<Pixels, Sets>& tile, const NarrowRow& w, int64_t pixel,
                           int64_t channel, int64_t set, int64_t lanes = kLanes) {
  const float* weights = w.weights + (channel * w.sets * std::ssize(w.taps) + set * kLanes);
  const float* const* pixels = w.pixels + pixel * w.stride;
  for (const int64_t tap : w.taps) {
    RegisterTile<1, Sets> factors;
    factors.for_each([&](Vector& factor, int, int64_t at) { factor = load(weights + at); });
    HEADRACE_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      const Vector x = load(pixels[tap + p * w.stride] + channel, lanes);
      HEADRACE_UNROLL
      for (int s = 0; s < Sets; ++s)
        tile.sums[p][s] = hn::MulAdd(x, factors.sums[0][s], tile.sums[p][s]);
    }
    weights += w.sets * kLanes;
  }
}

/// Calls `compute.template operator()<Pixels>(first pixel)` for tiles that cover the row.
template <class Compute>
HWY_INLINE void for_each_pixel_tile(const NarrowRow& w, const Compute& compute) {
  int64_t pixel = 0;
  for (; pixel + kNarrowPixels <= w.width; pixel += kNarrowPixels)
    compute.template operator()<kNarrowPixels>(pixel);
  for (; pixel + 2 <= w.width; pixel += 2) compute.template operator()<2>(pixel);
  if (pixel < w.width) compute.template operator()<1>(pixel);
}

template <int Filters>
HWY_FLATTEN void convolve_to_filters(const NarrowRow& w) {
  for_each_pixel_tile(w, [&]<int Pixels>(int64_t pixel) {
    RegisterTile<Pixels, Filters> tile;
    tile.fill(0);
    int64_t c = 0;
    for (; c + kLanes <= w.channels; c += kLanes) add_window(tile, w, pixel, c, 0);
    if (c < w.channels) add_window(tile, w, pixel, c, 0, w.channels - c);
    tile.for_each([&](Vector& sum, int p, int64_t at) {
      w.result[pixel + p][at / kLanes] = hn::GetLane(hn::SumOfLanes(kTag, sum));
    });
  });
}

inline void convolve_to_few(const NarrowRow& w) {
  constexpr std::array kByFilters{convolve_to_filters<1>, convolve_to_filters<2>,
                                  convolve_to_filters<3>, convolve_to_filters<4>};
  static_assert(kByFilters.size() == kNarrowSets);
  kByFilters[w.sets - 1](w);
}

inline HWY_FLATTEN void convolve_groups(const NarrowRow& w) {
  for_each_pixel_tile(w, [&]<int Pixels>(int64_t pixel) {
    for (int64_t c = 0; c < w.channels; c += kLanes) {
      for (int set = 0; set < w.sets; set += kNarrowSets) {
        RegisterTile<Pixels, kNarrowSets> tile;
        tile.fill(0);
        add_window(tile, w, pixel, c, set);
        HEADRACE_UNROLL
        for (int p = 0; p < Pixels; ++p) {
          Vector total = set == 0 ? splat(0) : load(w.result[pixel + p] + c);
          HEADRACE_UNROLL
          for (int s = 0; s < kNarrowSets; ++s) {
            const WordVector partners = hn::Iota(kWordTag, 0) ^ hn::Set(kWordTag, set + s);
            total += hn::TableLookupLanes(tile.sums[p][s], hn::IndicesFromVec(kTag, partners));
          }
          store(total, w.result[pixel + p] + c);
        }
      }
    }
  });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

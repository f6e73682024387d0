// Windows that keep channels apart: depthwise convolutions and pools.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

struct Weighted {
  static constexpr float kIdentity = 0;
  static constexpr bool kHasWeights = true;
  static HWY_INLINE Vector of(Vector sum, Vector x, Vector weight) {
    return hn::MulAdd(x, weight, sum);
  }
};

template <class Op>
struct Pooled {
  static constexpr float kIdentity = Op::kIdentity;
  static constexpr bool kHasWeights = false;
  static HWY_INLINE Vector of(Vector sum, Vector x, Vector /*weight*/) { return Op::of(sum, x); }
};

/// The taps of a line that lie within the input.
struct Taps {
  int64_t first;
  int64_t end;
};

template <class Op, int Pixels, int Width>
HWY_INLINE void slide_tile(const WindowRow& w, int64_t pixel, Taps taps, int64_t channel,
                           int64_t lanes = kLanes) {
  const int64_t start = (pixel * w.stride - w.pad + taps.first * w.dilation) * w.channels + channel;
  const int64_t pixel_step = w.stride * w.channels, tap_step = w.dilation * w.channels;
  Tile<Pixels, Width> tile;
  tile.fill(Op::kIdentity);
  for (const WindowRow::Line* line = w.lines; line != w.lines + w.line_count; ++line) {
    int64_t at = start, weight_at = taps.first * w.channels + channel;
    for (int64_t tap = taps.first; tap < taps.end; ++tap, at += tap_step, weight_at += w.channels) {
      const float* x = line->pixels + at;
      tile.for_each([&](Vector& sum, int r, int64_t c) {
        const Vector weight = Op::kHasWeights ? load(line->weights + weight_at + c, lanes) : sum;
        sum = Op::of(sum, load(x + r * pixel_step + c, lanes), weight);
      });
    }
  }
  tile.write({w.result, w.channels}, w.finish, pixel, channel, lanes);
}

template <class Op, int Pixels, int Width>
HWY_NOINLINE HWY_FLATTEN void slide_pixels(const WindowRow& w, int64_t pixel, Taps taps) {
  int64_t c = 0;
  for (; c + Width * kLanes <= w.channels; c += Width * kLanes) {
    slide_tile<Op, Pixels, Width>(w, pixel, taps, c);
  }
  for (; c + kLanes <= w.channels; c += kLanes) slide_tile<Op, Pixels, 1>(w, pixel, taps, c);
  for (int i = 0; i < Pixels && c < w.channels; ++i) {
    slide_tile<Op, 1, 1>(w, pixel + i, taps, c, w.channels - c);
  }
}

// Pixels whose windows are whole go four at a time and share their weights.
template <class Op>
void slide(const WindowRow& w) {
  constexpr int kAbreast = 4;
  const int64_t reach = (kAbreast - 1) * w.stride + (w.size - 1) * w.dilation;
  for (int64_t pixel = 0; pixel < w.output_width;) {
    const int64_t left = pixel * w.stride - w.pad;
    Taps taps{0, w.size};
    if (left >= 0 && left + reach < w.input_width && pixel + kAbreast <= w.output_width) {
      slide_pixels<Op, kAbreast, 2>(w, pixel, taps);
      pixel += kAbreast;
      continue;
    }
    while (taps.first < taps.end && left + taps.first * w.dilation < 0) ++taps.first;
    while (taps.first < taps.end && left + (taps.end - 1) * w.dilation >= w.input_width) --taps.end;
    slide_pixels<Op, 1, 4>(w, pixel++, taps);
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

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
struct TapRange {
  int64_t first;
  int64_t end;
};

template <class Op, int Pixels, int Width>
HWY_INLINE void slide_tile(const WindowRow& w, int64_t pixel, TapRange taps, int64_t channel,
                           int64_t lanes = kLanes) {
  const int64_t start =
      (pixel * w.stride - w.pad + taps.first * w.dilation) * w.pixel_stride + channel;
  const int64_t pixel_step = w.stride * w.pixel_stride, tap_step = w.dilation * w.pixel_stride;
  RegisterTile<Pixels, Width> tile;
  tile.fill(Op::kIdentity);
  for (const WindowRow::Line* line = w.lines; line != w.lines + w.line_count; ++line) {
    int64_t at = start;
    int64_t weight_at = taps.first * w.channels + channel;
    for (int64_t tap = taps.first; tap < taps.end; ++tap, at += tap_step, weight_at += w.channels) {
      const float* x = line->pixels + at;
      tile.for_each([&](Vector& sum, int r, int64_t c) {
        const Vector weight = Op::kHasWeights ? load(line->weights + weight_at + c, lanes) : sum;
        sum = Op::of(sum, load(x + r * pixel_step + c, lanes), weight);
      });
    }
  }
  tile.write(w.result, w.finish, pixel, channel, lanes);
}

/// As `slide_tile`, for whole windows of `Size` adjacent taps. Neighbours then share their loads.
template <int Size, int Stride, int Pixels, int Width>
HWY_INLINE void convolve_tile(const WindowRow& w, int64_t pixel, int64_t channel) {
  const int64_t channels = w.channels, pixel_stride = w.pixel_stride;
  const int64_t start = (pixel * Stride - w.pad) * pixel_stride + channel;
  RegisterTile<Pixels, Width> tile;
  tile.fill(0);
  for (const WindowRow::Line* line = w.lines; line != w.lines + w.line_count; ++line) {
    HEADRACE_UNROLL
    for (int v = 0; v < Width; ++v) {
      RegisterTile<Size, 1> weights;
      weights.for_each([&](Vector& weight, int tap, int64_t) {
        weight = load(line->weights + tap * channels + channel + v * kLanes);
      });
      const float* place = line->pixels + start + v * kLanes;
      HEADRACE_UNROLL
      for (int i = 0; i < (Pixels - 1) * Stride + Size; ++i, place += pixel_stride) {
        asm("" : "+r"(place));  // Or the compiler keeps an offset for each pixel, on the stack.
        const Vector x = load(place);
        HEADRACE_UNROLL
        for (int r = 0; r < Pixels; ++r) {
          const int tap = i - r * Stride;
          if (tap >= 0 && tap < Size)
            tile.sums[r][v] = hn::MulAdd(x, weights.sums[tap][0], tile.sums[r][v]);
        }
      }
    }
  }
  tile.write(w.result, w.finish, pixel, channel);
}

/// The channels from `first` on.
template <class Op, int Pixels, int Width>
HWY_INLINE void slide_channels(const WindowRow& w, int64_t pixel, TapRange taps,
                               int64_t first = 0) {
  int64_t c = first;
  for (; Width > 1 && c + Width * kLanes <= w.channels; c += Width * kLanes) {
    slide_tile<Op, Pixels, Width>(w, pixel, taps, c);
  }
  for (; c + kLanes <= w.channels; c += kLanes) slide_tile<Op, Pixels, 1>(w, pixel, taps, c);
  for (int i = 0; i < Pixels && c < w.channels; ++i) {
    slide_tile<Op, 1, 1>(w, pixel + i, taps, c, w.channels - c);
  }
}

// These two take pixels whose windows are whole, several at a time, and return the first left over.

template <class Op>
HWY_NOINLINE HWY_FLATTEN int64_t slide_whole(const WindowRow& w, int64_t pixel, int64_t end) {
  constexpr int kPixels = 4;
  for (; pixel + kPixels <= end; pixel += kPixels)
    slide_channels<Op, kPixels, 2>(w, pixel, {0, w.size});
  return pixel;
}

template <int Size, int Stride>
HWY_NOINLINE HWY_FLATTEN int64_t convolve_whole(const WindowRow& w, int64_t pixel, int64_t end) {
  constexpr int kPixels = Size <= 3 ? 6 : 4;
  constexpr int kWidth = 2;
  for (; pixel + kPixels <= end; pixel += kPixels) {
    int64_t c = 0;
    for (; c + kWidth * kLanes <= w.channels; c += kWidth * kLanes)
      convolve_tile<Size, Stride, kPixels, kWidth>(w, pixel, c);
    slide_channels<Weighted, kPixels, 1>(w, pixel, {0, Size}, c);
  }
  return pixel;
}

template <class Op>
HWY_NOINLINE HWY_FLATTEN void slide_singly(const WindowRow& w, int64_t pixel, int64_t end) {
  for (; pixel < end; ++pixel) {
    const int64_t left = pixel * w.stride - w.pad;
    TapRange taps{0, w.size};
    while (taps.first < taps.end && left + taps.first * w.dilation < 0) ++taps.first;
    while (taps.first < taps.end && left + (taps.end - 1) * w.dilation >= w.input_width) --taps.end;
    slide_channels<Op, 1, 4>(w, pixel, taps);
  }
}

template <class Op>
void slide(const WindowRow& w) {
  const auto first_from = [&](int64_t left) {
    return std::clamp<int64_t>((left + w.pad + w.stride - 1) / w.stride, 0, w.output_width);
  };
  int64_t pixel = first_from(0);
  const int64_t end = first_from(w.input_width - (w.size - 1) * w.dilation);
  slide_singly<Op>(w, 0, pixel);
  if (Op::kHasWeights && w.dilation == 1) {
    if (w.size == 3 && w.stride == 1) pixel = convolve_whole<3, 1>(w, pixel, end);
    if (w.size == 3 && w.stride == 2) pixel = convolve_whole<3, 2>(w, pixel, end);
    if (w.size == 5 && w.stride == 1) pixel = convolve_whole<5, 1>(w, pixel, end);
    if (w.size == 7 && w.stride == 1) pixel = convolve_whole<7, 1>(w, pixel, end);
  }
  slide_singly<Op>(w, slide_whole<Op>(w, pixel, end), w.output_width);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

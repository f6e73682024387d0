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
    int64_t weight_at = taps.first * w.weight_stride + channel;
    for (int64_t tap = taps.first; tap < taps.end;
         ++tap, at += tap_step, weight_at += w.weight_stride) {
      const float* x = line->pixels + at;
      tile.for_each([&](Vector& sum, int r, int64_t c) {
        const Vector weight = Op::kHasWeights ? load(line->weights + weight_at + c, lanes) : sum;
        sum = Op::of(sum, load(x + r * pixel_step + c, lanes), weight);
      });
    }
  }
  tile.write(w.result, w.finish, pixel, channel, lanes);
}

/// As `slide_tile`, for windows of `Size` adjacent taps, whose neighbours share their loads. Each
/// window meets the input.
template <int Size, int Stride, int Pixels, int Width>
HWY_INLINE void convolve_tile(const WindowRow& w, int64_t pixel, int64_t channel) {
  constexpr int kInputs = (Pixels - 1) * Stride + Size;
  const int64_t weight_stride = w.weight_stride, pixel_stride = w.pixel_stride;
  const int64_t left = pixel * Stride - w.pad, end = w.input_width - left;
  const int64_t start = left * pixel_stride + channel;
  RegisterTile<Pixels, Width> tile;
  tile.fill(0);
  for (const WindowRow::Line* line = w.lines; line != w.lines + w.line_count; ++line) {
    HEADRACE_UNROLL
    for (int v = 0; v < Width; ++v) {
      RegisterTile<Size, 1> weights;
      weights.for_each([&](Vector& weight, int tap, int64_t) {
        weight = load(line->weights + tap * weight_stride + channel + v * kLanes);
      });
      const float* place = line->pixels + start + v * kLanes;
      HEADRACE_UNROLL
      for (int i = 0; i < kInputs; ++i, place += pixel_stride) {
        asm("" : "+r"(place));  // Or the compiler keeps an offset for each pixel, on the stack.
        if ((i < Size - 1 && i < -left) || (i > kInputs - Size && i >= end)) continue;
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

/// Takes pixels whose windows are whole, several at a time, and returns the first left over.
template <class Op>
HWY_NOINLINE HWY_FLATTEN int64_t slide_whole(const WindowRow& w, int64_t pixel, int64_t end) {
  constexpr int kPixels = 4;
  for (; pixel + kPixels <= end; pixel += kPixels)
    slide_channels<Op, kPixels, 2>(w, pixel, {0, w.size});
  return pixel;
}

/// The last tile overlaps the one before it, which spares a partial one.
template <int Size, int Stride, int Pixels>
HWY_NOINLINE HWY_FLATTEN void convolve_tiles(const WindowRow& w) {
  for (int64_t first = 0; first < w.output_width; first += Pixels) {
    const int64_t pixel = std::min(first, w.output_width - Pixels);
    int64_t c = 0;
    for (; c + 2 * kLanes <= w.channels; c += 2 * kLanes)
      convolve_tile<Size, Stride, Pixels, 2>(w, pixel, c);
    // So does the last vector of channels.
    for (; c < w.channels; c += kLanes)
      convolve_tile<Size, Stride, Pixels, 1>(w, pixel, std::min(c, w.channels - kLanes));
  }
}

template <int Size, int Stride>
void convolve_row(const WindowRow& w) {
  // As many pixels as the registers hold beside the weights, unless fewer waste less.
  constexpr int kFew = 4, kNarrowMost = Size <= 3 ? 6 : kFew;
  constexpr int kMost = kPanelVectors > 2 ? 7 : kNarrowMost;
  const auto covered = [&](int64_t pixels) {
    return (w.output_width + pixels - 1) / pixels * pixels;
  };
  if (w.output_width >= kMost && 7 * covered(kMost) <= 8 * covered(kFew))
    return convolve_tiles<Size, Stride, kMost>(w);
  convolve_tiles<Size, Stride, kFew>(w);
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
  const bool all_meet_input =
      w.pad >= 0 && w.pad < w.size && (w.output_width - 1) * w.stride - w.pad < w.input_width;
  if (Op::kHasWeights && w.dilation == 1 && all_meet_input && w.output_width >= 4 &&
      w.channels >= kLanes) {
    if (w.size == 3 && w.stride == 1) return convolve_row<3, 1>(w);
    if (w.size == 3 && w.stride == 2) return convolve_row<3, 2>(w);
    if (w.size == 5 && w.stride == 1) return convolve_row<5, 1>(w);
    if (w.size == 5 && w.stride == 2) return convolve_row<5, 2>(w);
    if (w.size == 7 && w.stride == 1) return convolve_row<7, 1>(w);
  }
  const int64_t pixel = first_from(0);
  const int64_t end = first_from(w.input_width - (w.size - 1) * w.dilation);
  slide_singly<Op>(w, 0, pixel);
  slide_singly<Op>(w, slide_whole<Op>(w, pixel, end), w.output_width);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Sliding windows over channels-last (NHWC) images, of up to three spatial axes.
#pragma once

#include "map.cuh"

/// The input pixels under the window of one output pixel.
template <class Geometry>
struct WindowOrigin {
  Index z, y, x, image;

  WindowOrigin() = default;
  __forceinline__ WindowOrigin(const Geometry& g, Index pixel)
      : WindowOrigin(g, UnsignedIndex(pixel) / UnsignedIndex(g.output_x()),
                     UnsignedIndex(pixel) % UnsignedIndex(g.output_x())) {}

  /// Lines of the output are numbered across the batch.
  __forceinline__ WindowOrigin(const Geometry& g, Index line, Index column) {
    x = column * Geometry::kStrideX - g.pad_x();
    y = peel(line, g.output_y()) * Geometry::kStrideY - g.pad_y();
    z = peel(line, g.output_z()) * Geometry::kStrideZ - g.pad_z();
    image = line;
  }

  /// The first pixel of the input's line that `tap` reads; -1 in the padding.
  __forceinline__ Index source_line(const Geometry& g, Index tap) const {
    peel(tap, Geometry::kSizeX);
    const Index at_y = y + peel(tap, Geometry::kSizeY) * Geometry::kDilationY;
    const Index at_z = z + tap * Geometry::kDilationZ;
    const bool inside = UnsignedIndex(at_y) < g.input_y() && UnsignedIndex(at_z) < g.input_z();
    return inside ? ((image * g.input_z() + at_z) * g.input_y() + at_y) * g.input_x() : -1;
  }

  /// The pixel that `tap` reads, or the one `shift` to its right; -1 in the padding.
  __forceinline__ Index source(const Geometry& g, Index tap, Index shift = 0) const {
    const Index at_x = x + shift + peel(tap, Geometry::kSizeX) * Geometry::kDilationX;
    const Index at_y = y + peel(tap, Geometry::kSizeY) * Geometry::kDilationY;
    const Index at_z = z + tap * Geometry::kDilationZ;
    const bool inside = UnsignedIndex(at_x) < g.input_x() && UnsignedIndex(at_y) < g.input_y() &&
                        UnsignedIndex(at_z) < g.input_z();
    return inside ? ((image * g.input_z() + at_z) * g.input_y() + at_y) * g.input_x() + at_x : -1;
  }
};

/// Writes a vector of channels at those of `kRun` adjacent pixels that exist.
template <int kRun, class Epilogue, class Geometry, class Totals>
__forceinline__ void write_run(const Epilogue& epilogue, const Geometry& geometry, Index line,
                               Index first_x, Index channel, const Totals& totals) {
  const Index first_pixel = line * geometry.output_x() + first_x;
  const Index last = min(Index(kRun), geometry.output_x() - first_x) - 1;
  const auto fetched = each_lane<kRun>(
      [&](int p) { return epilogue.fetch(first_pixel + min(Index(p), last), channel); });
#pragma unroll
  for (int p = 0; p < kRun; ++p) {
    if (p <= last) epilogue.write(fetched[p], totals[p]);
  }
}

/// Pooling and depthwise convolution, where a channel of the output reads only its own. A thread
/// takes a vector of channels at `kRun` adjacent pixels, whose windows share most of their inputs.
/// Weights, if any, are `[tap][channel]`.
template <class Problem, class Geometry, class Epilogue>
__forceinline__ void channelwise(Problem problem, Geometry geometry, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kWidth = Epilogue::kWidth, kRun = Problem::kRun;
  // A wide window is taken a tap at a time; otherwise a line's loads are in flight together.
  constexpr int kTaps = Geometry::kSizeX <= 9 && Geometry::kDilationX == 1 ? Geometry::kSizeX : 1;
  constexpr int kStep = kTaps == 1 || kTaps < Geometry::kStrideX ? kTaps : Geometry::kStrideX;
  constexpr int kInputs = (kRun - 1) * kStep + kTaps;
  constexpr Index kAllTaps = Geometry::kSizeX * Geometry::kSizeY * Geometry::kSizeZ;
  wait_for_previous_kernel();
  const Index channels = problem.channels();
  Index line = thread_in_grid();
  const Index channel = peel(line, channels / kWidth) * kWidth;
  const Index first_x = peel(line, ceil_div(geometry.output_x(), kRun)) * kRun;
  if (line >= problem.lines()) return;

  const WindowOrigin<Geometry> origin(geometry, line, first_x);
  auto totals = each_lane<kRun>(
      [&](int) { return each_lane<kWidth>([&](int) { return problem.identity(); }); });
#pragma unroll(kAllTaps <= 9 ? 9 : 1)
  for (Index tap = 0; tap < kAllTaps; tap += kTaps) {
    const Index source = origin.source_line(geometry, tap);
    const Index left = origin.x + tap % Geometry::kSizeX * Geometry::kDilationX;
    const UnsignedIndex width = source < 0 ? 0 : geometry.input_x();
    const T* first = problem.input() + (i64(source + left) * problem.pixel_stride() + channel);
    Packed<T, kWidth> inputs[kInputs] = {};
    bool inside[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      const int shift = i / kStep * Geometry::kStrideX + i % kStep;
      inside[i] = UnsignedIndex(left + shift) < width;
      if (inside[i]) inputs[i] = load<kWidth>(first + shift * problem.pixel_stride());
    }
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      Packed<T, kWidth> weights;
      if constexpr (Problem::kWeighted)
        weights = load<kWidth>(problem.weights() + (tap + k) * channels + channel);
#pragma unroll
      for (int p = 0; p < kRun; ++p) {
        const auto& x = inputs[p * kStep + k];
        if constexpr (Problem::kWeighted) {
          totals[p] = each_lane<kWidth>([&](int c) { return totals[p][c] + x[c] * weights[c]; });
        } else if (inside[p * kStep + k]) {
          totals[p] =
              each_lane<kWidth>([&](int c) { return Problem::combine(totals[p][c], x[c]); });
        }
      }
    }
  }
  write_run<kRun>(epilogue, geometry, line, first_x, channel, totals);
}

/// A convolution whose groups are too small for tensor cores. A thread takes a vector of one
/// group's filters at `kRun` adjacent pixels. Weights are float32 `[tap][input of the
/// group][filter]`.
template <class Problem, class Geometry, class Epilogue>
__forceinline__ void grouped(Problem problem, Geometry geometry, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kWidth = Epilogue::kWidth, kRun = Problem::kRun, kDepth = Problem::kDepth;
  constexpr int kTaps = Geometry::kSizeX <= 5 && Geometry::kDilationX == 1 ? Geometry::kSizeX : 1;
  constexpr int kStep = kTaps == 1 || kTaps < Geometry::kStrideX ? kTaps : Geometry::kStrideX;
  constexpr int kInputs = (kRun - 1) * kStep + kTaps;
  constexpr Index kAllTaps = Geometry::kSizeX * Geometry::kSizeY * Geometry::kSizeZ;
  wait_for_previous_kernel();
  Index line = thread_in_grid();
  const Index filter = peel(line, Problem::kFilters / kWidth) * kWidth;
  const Index first_x = peel(line, ceil_div(geometry.output_x(), kRun)) * kRun;
  if (line >= problem.lines()) return;

  const T* group = problem.input() + filter / Problem::kGroupFilters * Problem::kGroupInputs;
  const WindowOrigin<Geometry> origin(geometry, line, first_x);
  auto totals = each_lane<kRun>([](int) { return each_lane<kWidth>([](int) { return 0.0F; }); });
#pragma unroll 1
  for (Index tap = 0; tap < kAllTaps; tap += kTaps) {
    const auto sources = each_lane<kInputs>([&](int i) {
      return origin.source(geometry, tap, i / kStep * Geometry::kStrideX + i % kStep);
    });
#pragma unroll 1
    for (int channel = 0; channel < Problem::kGroupInputs; channel += kDepth) {
      const auto inputs = each_lane<kInputs>([&](int i) {
        Packed<T, kDepth> x{};
        if (sources[i] >= 0)
          x = load<kDepth>(group + (sources[i] * problem.pixel_stride() + channel));
        return x;
      });
      const f32* first = problem.weights() +
                         ((tap * Problem::kGroupInputs + channel) * Problem::kFilters + filter);
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
#pragma unroll
        for (int k = 0; k < kTaps; ++k) {
          const auto weights =
              load<kWidth>(first + (k * Problem::kGroupInputs + d) * Problem::kFilters);
#pragma unroll
          for (int p = 0; p < kRun; ++p) {
            const f32 x = inputs[p * kStep + k][d];
            totals[p] = each_lane<kWidth>([&](int c) { return totals[p][c] + x * weights[c]; });
          }
        }
      }
    }
  }
  write_run<kRun>(epilogue, geometry, line, first_x, filter, totals);
}

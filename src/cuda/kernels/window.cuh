// Sliding windows over channels-last images, as depth, height and width.
#pragma once

#include "map.cuh"

/// The input pixels under the window of one output pixel.
template <class Geometry>
struct WindowOrigin {
  Index z, y, x, image;

  WindowOrigin() = default;
  __forceinline__ WindowOrigin(const Geometry& g, Index pixel) {
    x = peel(pixel, g.output_x()) * Geometry::kStrideX - g.pad_x();
    y = peel(pixel, g.output_y()) * Geometry::kStrideY - g.pad_y();
    z = peel(pixel, g.output_z()) * Geometry::kStrideZ - g.pad_z();
    image = pixel;
  }

  /// The pixel that `tap` reads, or -1 in the padding.
  __forceinline__ Index source(const Geometry& g, Index tap) const {
    const Index at_x = x + peel(tap, Geometry::kSizeX) * Geometry::kDilationX;
    const Index at_y = y + peel(tap, Geometry::kSizeY) * Geometry::kDilationY;
    const Index at_z = z + tap * Geometry::kDilationZ;
    const bool inside = UnsignedIndex(at_x) < g.input_x() && UnsignedIndex(at_y) < g.input_y() &&
                        UnsignedIndex(at_z) < g.input_z();
    return inside ? ((image * g.input_z() + at_z) * g.input_y() + at_y) * g.input_x() + at_x : -1;
  }
};

/// Pooling and depthwise convolution, where a channel of the output reads only its own. A thread
/// takes a vector of channels at one pixel. Weights, if any, are `[tap][channel]`.
template <class Problem, class Geometry, class Epilogue>
__forceinline__ void channelwise(Problem problem, Geometry geometry, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kWidth = Epilogue::kWidth;
  constexpr Index kTaps = Geometry::kSizeX * Geometry::kSizeY * Geometry::kSizeZ;
  constexpr int kBatch = kTaps <= 9 ? kTaps : Geometry::kSizeX <= 9 ? Geometry::kSizeX : 1;
  wait_for_previous_kernel();
  const Index channels = problem.channels();
  Index pixel = thread_in_grid();
  const Index channel = peel(pixel, channels / kWidth) * kWidth;
  if (pixel >= problem.pixels()) return;

  const auto fetched = epilogue.fetch(pixel, channel);
  const WindowOrigin<Geometry> origin(geometry, pixel);
  auto total = each_lane<kWidth>([&](int) { return problem.identity(); });
  for (Index first = 0; first < kTaps; first += kBatch) {
    // A batch of loads is in flight before any is used.
    Packed<T, kWidth> inputs[kBatch] = {};
    bool inside[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Index source = origin.source(geometry, first + i);
      inside[i] = source >= 0;
      if (inside[i]) inputs[i] = load<kWidth>(problem.input() + source * channels + channel);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if constexpr (Problem::kWeighted) {
        const auto weights = load<kWidth>(problem.weights() + (first + i) * channels + channel);
        total = each_lane<kWidth>([&](int c) { return total[c] + inputs[i][c] * weights[c]; });
      } else if (inside[i]) {
        total = each_lane<kWidth>([&](int c) { return Problem::combine(total[c], inputs[i][c]); });
      }
    }
  }
  epilogue.write(fetched, total);
}

// Winograd's transforms. Points come in the order 0, a, -a, then b, -b for tiles of 4, infinity.
#pragma once

#include <array>

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

template <int Count>
using Line = RegisterTile<Count, 1>;

// Each point's row holds the coefficients of the polynomial that vanishes at all the others.
HWY_INLINE Line<4> to_points(const Line<4>& line) {
  const auto d = [&](int i) { return line.sums[i][0]; };
  return {{{d(2) - d(0)}, {d(2) + d(1)}, {d(2) - d(1)}, {d(3) - d(1)}}};
}

HWY_INLINE Line<6> to_points(const Line<6>& line) {
  constexpr float kA = kWinogradPointsOf4[0], kB = kWinogradPointsOf4[1];
  const auto d = [&](int i) { return line.sums[i][0]; };
  const auto plus = [](Vector x, float factor, Vector y) {
    return hn::MulAdd(splat(factor), y, x);
  };
  const Vector even_a = plus(d(4), -kB * kB, d(2));
  const Vector odd_a = plus(d(3), -kB * kB, d(1));
  const Vector even_b = plus(d(4), -kA * kA, d(2));
  const Vector odd_b = plus(d(3), -kA * kA, d(1));
  return {{{plus(even_a, -kA * kA, plus(d(2), -kB * kB, d(0)))},
           {plus(even_a, kA, odd_a)},
           {plus(even_a, -kA, odd_a)},
           {plus(even_b, kB, odd_b)},
           {plus(even_b, -kB, odd_b)},
           {plus(plus(d(5), -kB * kB, d(3)), -kA * kA, odd_a)}}};
}

// Result `i` weighs each point by its i-th power.
HWY_INLINE Line<2> from_points(const Line<4>& line) {
  const auto m = [&](int i) { return line.sums[i][0]; };
  return {{{m(0) + m(1) + m(2)}, {m(1) - m(2) + m(3)}}};
}

HWY_INLINE Line<4> from_points(const Line<6>& line) {
  constexpr float kA = kWinogradPointsOf4[0], kB = kWinogradPointsOf4[1];
  const auto m = [&](int i) { return line.sums[i][0]; };
  const Vector even_a = m(1) + m(2);
  const Vector odd_a = m(1) - m(2);
  const Vector even_b = m(3) + m(4);
  const Vector odd_b = m(3) - m(4);
  return {{{m(0) + even_a + even_b},
           {hn::MulAdd(splat(kA), odd_a, splat(kB) * odd_b)},
           {hn::MulAdd(splat(kA * kA), even_a, splat(kB * kB) * even_b)},
           {hn::MulAdd(splat(kA * kA * kA), odd_a, hn::MulAdd(splat(kB * kB * kB), odd_b, m(5)))}}};
}

/// Sums of squares start here, so that tiny pixels do not make them subnormal, which is slow.
inline constexpr float kNoEnergy = 0x1p-110F;

HWY_INLINE float sum_of_lanes(Vector v) { return hn::GetLane(hn::SumOfLanes(kTag, v)); }

// Tiles and their probes come in fours, whose sums hide each other's latency.
inline HWY_FLATTEN void pixel_energies(std::span<const float* const> pixels, int64_t channels,
                                       const float* gains, float* energies) {
  constexpr int kTogether = 4;
  for (size_t first = 0; first < pixels.size(); first += kTogether) {
    Line<kTogether> sums;
    sums.fill(kNoEnergy);
    for_each_vector(channels, [&](int64_t c, int64_t lanes) {
      const Vector gain = load(gains + c, lanes);
      sums.for_each([&](Vector& sum, int i, int64_t) {
        const Vector v = load(pixels[first + i] + c, lanes);
        sum = hn::MulAdd(hn::MulAdd(v, v, splat(kNoEnergy)), gain, sum);
      });
    });
    sums.for_each([&](Vector& sum, int i, int64_t) { energies[first + i] = sum_of_lanes(sum); });
  }
}

template <int Edge>
HWY_FLATTEN float winograd_input(const float* const* pixels, int64_t channels, const float* gains,
                                 Rows<float> points) {
  constexpr int kSpan = Edge + 2;
  Vector energy = splat(kNoEnergy);
  for_each_vector(channels, [&](int64_t c, int64_t lanes) {
    RegisterTile<kSpan, kSpan> half;
    Line<kSpan> line;
    for (int x = 0; x < kSpan; ++x) {
      Vector squares = splat(kNoEnergy);
      line.for_each([&](Vector& v, int y, int64_t) {
        v = load(pixels[y * kSpan + x] + c, lanes);
        squares = hn::MulAdd(v, v, squares);
      });
      energy = hn::MulAdd(squares, load(gains + c, lanes), energy);
      to_points(line).for_each([&](Vector& v, int y, int64_t) { half.sums[y][x] = v; });
    }
    for (int y = 0; y < kSpan; ++y) {
      line.for_each([&](Vector& v, int x, int64_t) { v = half.sums[y][x]; });
      to_points(line).for_each(
          [&](Vector& v, int x, int64_t) { store(v, points[y * kSpan + x] + c, lanes); });
    }
  });
  return sum_of_lanes(energy);
}

/// Calls `visit(y, pixels)` for the first `height` rows of a tile's results, in a vector of
/// channels.
template <int Edge, class Visit>
HWY_INLINE void for_each_result_row(Rows<const float> points, int64_t lanes, int64_t height,
                                    const Visit& visit) {
  constexpr int kSpan = Edge + 2;
  RegisterTile<Edge, kSpan> half;
  Line<kSpan> line;
  for (int x = 0; x < kSpan; ++x) {
    line.for_each([&](Vector& v, int y, int64_t) { v = load(points[y * kSpan + x], lanes); });
    from_points(line).for_each([&](Vector& v, int y, int64_t) { half.sums[y][x] = v; });
  }
  for (int y = 0; y < height; ++y) {
    line.for_each([&](Vector& v, int x, int64_t) { v = half.sums[y][x]; });
    Line<Edge> pixels = from_points(line);
    visit(y, pixels);
  }
}

/// Lists the results that are in doubt in the vector of channels from `first` on, and returns the
/// list's new end. That is rare, so it transforms them again.
template <int Edge>
HWY_NOINLINE WinogradResult* list_doubts(Rows<const float> points, int64_t first, int64_t lanes,
                                         const WinogradTile& tile, const WinogradDoubts& doubts,
                                         WinogradResult* end) {
  const Vector noise = splat(doubts.scale) * load(doubts.noise + first, lanes);
  const auto list_row = [&](int y, Line<Edge>& pixels) {
    pixels.for_each([&](Vector& v, int x, int64_t) {
      if (x >= tile.width || hn::AllFalse(kTag, hn::Abs(v) < noise)) return;
      std::array<float, kLanes> is_in_doubt;  // NOLINT(*-member-init)
      store(hn::IfThenElseZero(hn::Abs(v) < noise, splat(1)), is_in_doubt.data());
      for (int lane = 0; lane < kLanes; ++lane) {
        if (is_in_doubt[lane] == 0) continue;
        *end++ = {static_cast<uint8_t>(y), static_cast<uint8_t>(x),
                  static_cast<int32_t>(first + lane)};
      }
    });
  };
  for_each_result_row<Edge>(points.from(0, first), lanes, tile.height, list_row);
  return end;
}

/// Tiles that the image's right edge cuts short have code of their own, which would crowd the
/// others' sums out of the registers.
template <int Edge, bool IsCutShort>
HWY_FLATTEN HWY_NOINLINE int64_t write_tile(Rows<const float> points, int64_t channels,
                                            const WinogradTile& tile, Rows<float> result,
                                            const Finish& finish, const WinogradDoubts& doubts) {
  WinogradResult* listed = doubts.list;
  for_each_vector(channels, [&](int64_t c, int64_t lanes) {
    Vector least = splat(kInfinity);
    const auto write_row = [&](int y, Line<Edge>& pixels) {
      const int64_t first = tile.first_pixel + y * tile.image_width;
      if constexpr (IsCutShort) {
        for (int x = 0; x < tile.width; ++x) {
          least = hn::Min(least, hn::Abs(pixels.sums[x][0]));
          Line<1>{{{pixels.sums[x][0]}}}.write(result, finish, first + x, c, lanes);
        }
      } else {
        HEADRACE_UNROLL
        for (int x = 0; x < Edge; x += 2)
          least =
              hn::Min(least, hn::Min(hn::Abs(pixels.sums[x][0]), hn::Abs(pixels.sums[x + 1][0])));
        pixels.write(result, finish, first, c, lanes);
      }
    };
    for_each_result_row<Edge>(points.from(0, c), lanes, tile.height, write_row);
    const Vector noise = splat(doubts.scale) * load(doubts.noise + c, lanes);
    if (HWY_UNLIKELY(!hn::AllFalse(kTag, least < noise)))
      listed = list_doubts<Edge>(points, c, lanes, tile, doubts, listed);
  });
  return listed - doubts.list;
}

template <int Edge>
int64_t winograd_output(Rows<const float> points, int64_t channels, const WinogradTile& tile,
                        Rows<float> result, const Finish& finish, const WinogradDoubts& doubts) {
  return tile.width == Edge
             ? write_tile<Edge, false>(points, channels, tile, result, finish, doubts)
             : write_tile<Edge, true>(points, channels, tile, result, finish, doubts);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

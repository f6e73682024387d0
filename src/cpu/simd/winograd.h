// Winograd's transforms. Points come in the order 0, a, -a, then b, -b for tiles of 4, infinity.
#pragma once

#include <cmath>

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

inline HWY_FLATTEN void pixel_energies(std::span<const float* const> pixels, int64_t channels,
                                       const float* gains, float* energies) {
  for (const float* pixel : pixels) {
    Vector energy = splat(kNoEnergy);
    for_each_vector(channels, [&](int64_t c, int64_t lanes) {
      const Vector v = load(pixel + c, lanes);
      energy = hn::MulAdd(hn::MulAdd(v, v, splat(kNoEnergy)), load(gains + c, lanes), energy);
    });
    *energies++ = sum_of_lanes(energy);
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

/// Lists the results that are in doubt among `width` pixels by a vector of channels, which start at
/// `first`. Returns the list's new end. Out of line, since it is rare.
inline HWY_NOINLINE WinogradResult* list_doubts(const float* sums, int64_t width, int64_t lanes,
                                                WinogradResult first, const WinogradDoubts& doubts,
                                                WinogradResult* end) {
  for (int x = 0; x < width; ++x) {
    for (int lane = 0; lane < std::min(lanes, kLanes); ++lane) {
      const int32_t channel = first.channel + lane;
      if (std::abs(sums[x * kLanes + lane]) < doubts.scale * doubts.noise[channel])
        *end++ = {first.y, static_cast<uint8_t>(x), channel};
    }
  }
  return end;
}

template <int Edge>
HWY_FLATTEN int64_t winograd_output(Rows<const float> points, int64_t channels,
                                    const WinogradTile& tile, Rows<float> result,
                                    const Finish& finish, const WinogradDoubts& doubts) {
  constexpr int kSpan = Edge + 2;
  WinogradResult* listed = doubts.list;
  for_each_vector(channels, [&](int64_t c, int64_t lanes) {
    RegisterTile<Edge, kSpan> half;
    Line<kSpan> line;
    for (int x = 0; x < kSpan; ++x) {
      line.for_each([&](Vector& v, int y, int64_t) { v = load(points[y * kSpan + x] + c, lanes); });
      from_points(line).for_each([&](Vector& v, int y, int64_t) { half.sums[y][x] = v; });
    }
    const Vector noise = splat(doubts.scale) * load(doubts.noise + c, lanes);
    for (int y = 0; y < tile.height; ++y) {
      line.for_each([&](Vector& v, int x, int64_t) { v = half.sums[y][x]; });
      Line<Edge> pixels = from_points(line);
      Vector least = hn::Abs(pixels.sums[0][0]);
      pixels.for_each([&](Vector& v, int x, int64_t) {
        if (x > 0 && x < tile.width) least = hn::Min(least, hn::Abs(v));
      });
      if (HWY_UNLIKELY(!hn::AllFalse(kTag, least < noise))) {
        std::array<float, Edge * kLanes> sums;  // NOLINT(*-member-init)
        pixels.for_each([&](Vector& v, int x, int64_t) { store(v, &sums[x * kLanes]); });
        const WinogradResult first{static_cast<uint8_t>(y), 0, static_cast<int32_t>(c)};
        listed = list_doubts(sums.data(), tile.width, lanes, first, doubts, listed);
        // Read again, so that the usual path need not save them around the call.
        pixels.for_each([&](Vector& v, int x, int64_t) { v = load(&sums[x * kLanes]); });
      }
      const int64_t first = tile.first_pixel + y * tile.image_width;
      if (tile.width == Edge) {
        pixels.write(result, finish, first, c, lanes);
        continue;
      }
      pixels.for_each([&](Vector& v, int x, int64_t) {
        if (x < tile.width) Line<1>{{{v}}}.write(result, finish, first + x, c, lanes);
      });
    }
  });
  return listed - doubts.list;
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Winograd's transforms on integers, at the points 0, 1, -1, then 2, -2 for tiles of 4, infinity.
//
// Points of pixels and of filters fit in int16. Nothing is divided on the way: results come out as
// a multiple of themselves, modulo 2^32. Its odd factor has an inverse there, and its power of two
// is shifted away, which costs as many bits of range.
#pragma once

#include <bit>

#include "cpu/simd/multiply_int8.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR

inline constexpr hn::Repartition<int16_t, Tag> kHalfTag;
using Halves = hn::Vec<decltype(kHalfTag)>;

/// A group is two int16.
struct Int16Pairs : WholeGroups {
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
    return Widening::add_products(sum, a, b);
  }
};

template <class V, int Count>
struct Along {
  V at[Count];  // NOLINT(modernize-avoid-c-arrays): as in `RegisterTile`.

  template <class Get>
  static HWY_INLINE Along of(const Get& get) {
    Along line;
    HEADRACE_UNROLL
    for (int i = 0; i < Count; ++i) line.at[i] = get(i);
    return line;
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    HEADRACE_UNROLL
    for (int i = 0; i < Count; ++i) visit(at[i], i);
  }
};

/// By shifts and additions, which leave the multiplier free.
template <unsigned Factor, class V>
HWY_INLINE V times(V x) {
  constexpr unsigned kTop = std::bit_floor(Factor);
  const V top = hn::ShiftLeft<std::countr_zero(kTop)>(x);
  if constexpr (Factor == kTop) {
    return top;
  } else {
    return top + times<Factor - kTop>(x);
  }
}

HWY_INLINE Along<Halves, 4> to_points(const Along<Halves, 4>& line) {
  const auto& d = line.at;
  return {{d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]}};
}

HWY_INLINE Along<Halves, 6> to_points(const Along<Halves, 6>& line) {
  const auto& d = line.at;
  const Halves even_1 = d[4] - times<4>(d[2]);
  const Halves odd_1 = d[3] - times<4>(d[1]);
  const Halves even_2 = d[4] - d[2];
  const Halves odd_2 = times<2>(d[3] - d[1]);
  return {{even_1 - d[2] + times<4>(d[0]), even_1 + odd_1, even_1 - odd_1, even_2 + odd_2,
           even_2 - odd_2, d[5] - times<4>(d[3]) - odd_1}};
}

/// Twice the results.
HWY_INLINE Along<WordVector, 2> from_points(const Along<WordVector, 4>& line) {
  const auto& m = line.at;
  return {{m[1] + m[2] - times<2>(m[0]), m[1] - m[2] + times<2>(m[3])}};
}

/// 24 times the results.
HWY_INLINE Along<WordVector, 4> from_points(const Along<WordVector, 6>& line) {
  const auto& m = line.at;
  const WordVector even_1 = times<4>(m[1] + m[2]), odd_1 = times<4>(m[1] - m[2]);
  const WordVector even_2 = m[3] + m[4], odd_2 = m[3] - m[4];
  return {{times<6>(m[0]) + even_2 - even_1, times<2>(odd_2) - odd_1, times<4>(even_2) - even_1,
           times<8>(odd_2) - odd_1 + times<24>(m[5])}};
}

/// Both axes together multiply a result by 2^2, or by 9 * 2^6.
template <int Edge>
inline constexpr int kLostBits = Edge == 2 ? 2 : 6;

template <int Edge>
HWY_INLINE WordVector undo_multiple(WordVector multiple) {
  constexpr uint32_t kNinth = 0x38e38e39;
  static_assert(kNinth * 9 == 1);
  if constexpr (Edge == 4) multiple *= hn::Set(kWordTag, kNinth);
  return hn::ShiftRight<kLostBits<Edge>>(multiple);
}

template <int Edge>
HWY_FLATTEN void int8_winograd_input(const uint8_t* const* pixels, int64_t channels,
                                     Rows<int16_t> points) {
  constexpr int kSpan = Edge + 2;
  using Line = Along<Halves, kSpan>;
  const hn::Rebind<uint8_t, decltype(kHalfTag)> bytes;
  for (int64_t next = 0; next < channels; next += 2 * kLanes) {
    const int64_t c = std::min(next, channels - 2 * kLanes);  // The last overlaps the one before.
    Line columns[kSpan];  // NOLINT(modernize-avoid-c-arrays): as in `RegisterTile`.
    for (int x = 0; x < kSpan; ++x) {
      columns[x] = to_points(Line::of([&](int y) {
        return hn::PromoteTo(kHalfTag, hn::LoadU(bytes, pixels[y * kSpan + x] + c));
      }));
    }
    for (int y = 0; y < kSpan; ++y) {
      to_points(Line::of([&](int x) { return columns[x].at[y]; })).for_each([&](Halves v, int x) {
        hn::StoreU(v, kHalfTag, points[y * kSpan + x] + c);
      });
    }
  }
}

template <int Edge>
HWY_FLATTEN void int8_winograd_output(Rows<const int32_t> points, int64_t channels,
                                      const WinogradTile& where, Rows<int32_t> result) {
  constexpr int kSpan = Edge + 2;
  using Line = Along<WordVector, kSpan>;
  const WinogradTile tile = where;  // A copy, which stores cannot be thought to change.
  for (int64_t c = 0; c < channels; c += kLanes) {
    Along<WordVector, Edge>
        columns[kSpan];  // NOLINT(modernize-avoid-c-arrays): as in `RegisterTile`.
    for (int x = 0; x < kSpan; ++x) {
      columns[x] = from_points(
          Line::of([&](int y) { return hn::LoadU(kWordTag, points[y * kSpan + x] + c); }));
    }
    for (int y = 0; y < tile.height; ++y) {
      const auto row = result.from(tile.first_pixel + y * tile.image_width, c);
      from_points(Line::of([&](int x) {
        return columns[x].at[y];
      })).for_each([&](WordVector v, int x) {
        if (x < tile.width) hn::StoreU(undo_multiple<Edge>(v), kWordTag, row[x]);
      });
    }
  }
}

template <int Edge>
inline constexpr Int8WinogradRoutines kInt8Winograd{
    int8_winograd_input<Edge>, multiply_int8<Int16Pairs>, int8_winograd_output<Edge>,
    INT32_MAX >> kLostBits<Edge>};

#else

template <int Edge>
inline constexpr Int8WinogradRoutines kInt8Winograd{};

#endif

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

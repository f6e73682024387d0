// A vector of floats in the instruction set being compiled for.
#pragma once

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/simd/routines.h"

// Arrays of vectors stay in registers only if the loops over them vanish.
#define HEADRACE_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using WordTag = hn::RebindToSigned<Tag>;
using WordVector = hn::Vec<WordTag>;

inline constexpr Tag kTag;
inline constexpr WordTag kWordTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kTag);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// As many as let six rows of sums fill the registers, of which there are 32 or 16.
inline constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

HWY_INLINE Vector splat(float value) { return hn::Set(kTag, value); }
HWY_INLINE Vector load(const float* source) { return hn::LoadU(kTag, source); }
HWY_INLINE void store(Vector v, float* target) { hn::StoreU(v, kTag, target); }

/// Touches only the first `count` elements. The other lanes are zero.
HWY_INLINE Vector load(const float* source, int64_t count) {
  if (count >= kLanes) return load(source);
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(kTag, count), kTag, source);
#else
  std::array<float, kLanes> lanes{};
  HEADRACE_UNROLL
  for (int64_t i = 0; i < kLanes - 1; ++i) {
    if (i < count) lanes[i] = source[i];
  }
  return load(lanes.data());
#endif
}

HWY_INLINE void store(Vector v, float* target, int64_t count) {
  if (count >= kLanes) {
    store(v, target);
    return;
  }
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(kTag, count), kTag, target);
#else
  std::array<float, kLanes> lanes{};
  store(v, lanes.data());
  HEADRACE_UNROLL
  for (int64_t i = 0; i < kLanes - 1; ++i) {
    if (i < count) target[i] = lanes[i];
  }
#endif
}

/// Calls `visit(first, lanes)` for each vector of `count` elements; only the last may be partial.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t count, const Visit& visit) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) visit(i, kLanes);
  if (i < count) visit(i, count - i);
}

// These two pass on a NaN in `x`, which x86's own instructions do for their second operand.
HWY_INLINE Vector at_least(Vector x, Vector bound) {
  if constexpr (HWY_ARCH_X86 && kLanes > 1) return hn::Max(bound, x);
  return hn::IfThenElse(x < bound, bound, x);
}

HWY_INLINE Vector at_most(Vector x, Vector bound) {
  if constexpr (HWY_ARCH_X86 && kLanes > 1) return hn::Min(bound, x);
  return hn::IfThenElse(x > bound, bound, x);
}

// The reductions.
struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Vector of(Vector a, Vector b) { return a + b; }
};
struct Multiple {
  static constexpr float kIdentity = 1;
  static HWY_INLINE Vector of(Vector a, Vector b) { return a * b; }
};
struct Minimum {
  static constexpr float kIdentity = kInfinity;
  static HWY_INLINE Vector of(Vector a, Vector b) {
    return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
  }
};
struct Maximum {
  static constexpr float kIdentity = -kInfinity;
  static HWY_INLINE Vector of(Vector a, Vector b) {
    return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
  }
};

/// Sums that are held in registers.
template <int Height, int Width>
struct RegisterTile {
  Vector sums[Height][Width];  // NOLINT(modernize-avoid-c-arrays): std::array would be compiled
                               // for the baseline, which has no such vectors.

  /// Calls `visit(sum, row, first column)`.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      HEADRACE_UNROLL
      for (int v = 0; v < Width; ++v) visit(sums[r][v], r, v * kLanes);
    }
  }

  HWY_INLINE void fill(float value) {
    for_each([&](Vector& sum, int, int64_t) { sum = splat(value); });
  }

  /// Finishes the sums and stores them at `row` and `column`, the last vector with `last_lanes`.
  HWY_INLINE void write(Rows<float> target, const Finish& finish, int64_t row, int64_t column,
                        int64_t last_lanes = kLanes) {
    const auto lanes = [=](int64_t c) { return c == (Width - 1) * kLanes ? last_lanes : kLanes; };
    for (int i = 0; i < finish.addend_count; ++i) {
      const Rows<const float> addend = finish.addends[i].from(row, column);
      for_each([&](Vector& sum, int r, int64_t c) { sum += load(addend[r] + c, lanes(c)); });
    }
    if (finish.clamps) {
      const Vector lowest = splat(finish.lowest), highest = splat(finish.highest);
      for_each([&](Vector& sum, int, int64_t) { sum = at_most(at_least(sum, lowest), highest); });
    }
    target = target.from(row, column);
    for_each([&](Vector& sum, int r, int64_t c) { store(sum, target[r] + c, lanes(c)); });
  }
};

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

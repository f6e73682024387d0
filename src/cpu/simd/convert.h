// Changes of type and of layout.
#pragma once

#include <hwy/cache_control.h>

#include <cstring>

#include "base/half.h"
#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Highway's emulation of float16 neither rounds nor knows infinity, so only hardware will do.
inline constexpr bool kConvertsFloat16 =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON;

using HalfTag = hn::Rebind<hwy::float16_t, Tag>;

template <class To, class From>
HWY_INLINE void convert_from(int64_t first, const void* source, void* target, int64_t count) {
  for (int64_t i = first; i < count; ++i) {
    static_cast<To*>(target)[i] = static_cast<To>(static_cast<const From*>(source)[i]);
  }
}

inline void widen(DType half, const void* source, float* target, int64_t count) {
  if (half == DType::bf16) {
    convert_from<float, BFloat16>(0, source, target, count);
    return;
  }
  int64_t i = 0;
  for (; kConvertsFloat16 && i + kLanes <= count; i += kLanes) {
    const auto halves = hn::LoadU(HalfTag(), static_cast<const hwy::float16_t*>(source) + i);
    store(hn::PromoteTo(kTag, halves), target + i);
  }
  convert_from<float, Float16>(i, source, target, count);
}

inline void narrow(DType half, const float* source, void* target, int64_t count) {
  if (half == DType::bf16) {
    convert_from<BFloat16, float>(0, source, target, count);
    return;
  }
  int64_t i = 0;
  for (; kConvertsFloat16 && i + kLanes <= count; i += kLanes) {
    const auto halves = hn::DemoteTo(HalfTag(), load(source + i));
    hn::StoreU(halves, HalfTag(), static_cast<hwy::float16_t*>(target) + i);
  }
  convert_from<Float16, float>(i, source, target, count);
}

// The last vector of a row overlaps the one before it, which spares a partial one.
template <size_t Lanes = kLanes>
void copy(Rows<const float> source, Rows<float> target, int64_t rows, int64_t columns) {
  constexpr auto kStep = static_cast<int64_t>(Lanes);
  if (columns < kStep) {
    if constexpr (Lanes > 1) copy<Lanes / 2>(source, target, rows, columns);
    return;
  }
  const hn::CappedTag<float, Lanes> tag;
  const int64_t last = columns - kStep;
  for (int64_t r = 0; r < rows; ++r) {
    const float* from = source[r];
    float* to = target[r];
    for (int64_t c = 0; c < last; c += kStep) hn::StoreU(hn::LoadU(tag, from + c), tag, to + c);
    hn::StoreU(hn::LoadU(tag, from + last), tag, to + last);
  }
}

// Stores that pass the caches by spare the reading of what they overwrite.
inline void pack_far(Rows<const float> source, int64_t k_size, int64_t panels, float* target) {
  constexpr int64_t kStretch = 8;
  for (int64_t first = 0; first < k_size; first += kStretch) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t k = first; k < std::min(first + kStretch, k_size); ++k) {
        HEADRACE_UNROLL
        for (int64_t c = 0; c < kPanelWidth; c += kLanes) {
          hn::Stream(load(source[k] + panel * kPanelWidth + c), kTag,
                     target + (panel * k_size + k) * kPanelWidth + c);
        }
      }
    }
  }
  hwy::FlushStream();
}

HWY_INLINE void transpose_by_element(Rows<const float> source, Rows<float> target, int64_t rows,
                                     int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) std::memcpy(target[r] + c, source[c] + r, sizeof(float));
  }
}

inline void transpose(Rows<const float> source, Rows<float> target, int64_t rows, int64_t columns) {
  int64_t c = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> quad;
  for (; c + 4 <= columns; c += 4) {
    int64_t r = 0;
    for (; r + 4 <= rows; r += 4) {
      const auto v0 = hn::LoadU(quad, source[c] + r);
      const auto v1 = hn::LoadU(quad, source[c + 1] + r);
      const auto v2 = hn::LoadU(quad, source[c + 2] + r), v3 = hn::LoadU(quad, source[c + 3] + r);
      const auto low02 = hn::InterleaveLower(quad, v0, v2);
      const auto high02 = hn::InterleaveUpper(quad, v0, v2);
      const auto low13 = hn::InterleaveLower(quad, v1, v3);
      const auto high13 = hn::InterleaveUpper(quad, v1, v3);
      hn::StoreU(hn::InterleaveLower(quad, low02, low13), quad, target[r] + c);
      hn::StoreU(hn::InterleaveUpper(quad, low02, low13), quad, target[r + 1] + c);
      hn::StoreU(hn::InterleaveLower(quad, high02, high13), quad, target[r + 2] + c);
      hn::StoreU(hn::InterleaveUpper(quad, high02, high13), quad, target[r + 3] + c);
    }
    transpose_by_element(source.from(c, r), target.from(r, c), rows - r, 4);
  }
#endif
  transpose_by_element(source.from(c, 0), target.from(0, c), rows, columns - c);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

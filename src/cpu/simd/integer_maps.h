// The casts around quantized matmuls. The compiler vectorises them.
#pragma once

#include <cmath>

#include "base/elements.h"
#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Whether every float converts to int32 as it is.
HWY_INLINE bool fit_int32(const float* x, int64_t count) {
  auto fit = hn::FirstN(kTag, kLanes);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    fit = hn::And(fit, hn::Abs(load(x + i, lanes)) < splat(0x1p31F));
  });
  return hn::AllTrue(kTag, fit);
}

template <class From, class To>
HWY_FLATTEN void cast_through_int32(const void* const* arguments, void* result, int64_t count) {
  const auto* x = static_cast<const From*>(arguments[0]);
  auto* y = static_cast<To*>(result);
  if constexpr (std::is_same_v<From, float>) {
    if (!fit_int32(x, count)) {
      for (int64_t i = 0; i < count; ++i) y[i] = convert<To>(x[i]);
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) y[i] = static_cast<To>(static_cast<int32_t>(x[i]));
}

template <class From>
MapFunction find_cast_from(DType to) {
  switch (to) {
    case DType::i8: return cast_through_int32<From, int8_t>;
    case DType::u8: return cast_through_int32<From, uint8_t>;
    case DType::i32: return cast_through_int32<From, int32_t>;
    case DType::f32: return std::is_integral_v<From> ? cast_through_int32<From, float> : nullptr;
    default: return nullptr;
  }
}

inline MapFunction find_cast(DType from, DType to) {
  switch (from) {
    case DType::i8: return find_cast_from<int8_t>(to);
    case DType::u8: return find_cast_from<uint8_t>(to);
    case DType::i32: return find_cast_from<int32_t>(to);
    case DType::f32: return find_cast_from<float>(to);
    default: return nullptr;
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

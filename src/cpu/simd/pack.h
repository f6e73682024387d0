// Vectors of any type. These are the compiler's, since Highway 1.0 lacks arithmetic on some.
#pragma once

#include <cstring>

#include "cpu/simd/array_routines.h"
#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline constexpr int64_t kPackBytes = std::max<int64_t>(kLanes * sizeof(float), 16);

template <class T, size_t Bytes>
struct PackOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class T, size_t Bytes = kPackBytes>
using Pack = typename PackOf<T, Bytes>::Type;

template <class T>
inline constexpr int64_t kPackLanes = kPackBytes / sizeof(T);

template <class T>
HWY_INLINE Pack<T> load_pack(const T* source) {
  Pack<T> pack;
  std::memcpy(&pack, source, sizeof pack);
  return pack;
}

template <class T>
HWY_INLINE void store_pack(Pack<T> pack, T* target) {
  std::memcpy(target, &pack, sizeof pack);
}

template <class T, class Data>
HWY_INLINE Rows<T> rows_of(Rows<Data> rows) {
  return {static_cast<T*>(rows.data), rows.stride};
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Element-wise work on the other common types: comparisons, masks, positions and float64. The
// compiler vectorises the cheap operations.
#pragma once

#include <utility>

#include "base/elements.h"
#include "cpu/formula/computed_type.h"
#include "cpu/simd/integer_maps.h"
#include "cpu/simd/maps.h"
#include "cpu/simd/pack.h"
#include "cpu/simd/positions.h"
#include "ir/scalar_ops.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

using ir::MapOp;

template <class T, MapOp Op>
HWY_FLATTEN void map_typed(const void* const* arguments, void* result, int64_t count) {
  constexpr bool kCompares = Op == MapOp::is_nan || Op >= MapOp::equal;
  using Result = std::conditional_t<kCompares, bool, T>;
  const auto* a = static_cast<const T*>(arguments[0]);
  const auto* b = static_cast<const T*>(arguments[Op < MapOp::add ? 0 : 1]);
  auto* y = static_cast<Result*>(result);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (Op == MapOp::equal) {
      y[i] = a[i] == b[i];
    } else if constexpr (Op == MapOp::less) {
      y[i] = a[i] < b[i];
    } else if constexpr (Op == MapOp::less_equal) {
      y[i] = a[i] <= b[i];
    } else {
      y[i] = static_cast<Result>(ir::map_scalar<T>(Op, a[i], b[i]));
    }
  }
}

template <class T>
void select_typed(const void* const* arguments, void* result, int64_t count) {
  const auto* chosen = static_cast<const uint8_t*>(arguments[0]);
  const auto* a = static_cast<const T*>(arguments[1]);
  const auto* b = static_cast<const T*>(arguments[2]);
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = a[i], if_false = b[i];
    static_cast<T*>(result)[i] = chosen[i] != 0 ? if_true : if_false;
  }
}

inline void logical_not(const void* const* arguments, void* result, int64_t count) {
  const auto* x = static_cast<const uint8_t*>(arguments[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<uint8_t*>(result)[i] = x[i] == 0 ? 1 : 0;
}

template <class T, MapOp... Ops>
MapFunction find_among(MapOp op) {
  for (const auto& [listed, function] : {std::pair<MapOp, MapFunction>{Ops, map_typed<T, Ops>}...})
    if (listed == op) return function;
  return nullptr;
}

template <class T>
MapFunction find_cheap_map(MapOp op) {
  using enum MapOp;

  if (op == is_nan || op >= equal) {
    if constexpr (!std::is_integral_v<T>) return find_among<T, is_nan, equal, less, less_equal>(op);
    return find_among<T, equal, less, less_equal>(op);
  }
  if constexpr (std::is_integral_v<T>) {
    if constexpr (sizeof(T) >= sizeof(int32_t) && std::is_signed_v<T>) {
      if (op == divide) return divide_integers<T, divide>;
      if (op == remainder) return divide_integers<T, remainder>;
    }
    return find_among<T, abs, bit_not, add, subtract, multiply, minimum, maximum, bit_and, bit_or,
                      bit_xor, shift_left, shift_right>(op);
  } else {
    return find_among<T, negate, abs, sqrt, add, subtract, multiply, divide, minimum, maximum>(op);
  }
}

/// Where Highway's float64 functions are accurate.
inline MapFunction find_float64_function(MapOp op) {
#if HWY_HAVE_FLOAT64 && HWY_TARGET != HWY_SCALAR
  using D = hn::ScalableTag<double>;
  switch (op) {
    case MapOp::exp: return within<D, MapOp::exp, hn::Exp, 700>;
    case MapOp::tanh: return within<D, MapOp::tanh, hn::Tanh, 700>;
    default: break;
  }
#endif
  return op == MapOp::exp ? map_typed<double, MapOp::exp> : find_cheap_map<double>(op);
}

inline MapFunction find_typed_map(MapOp op, DType dtype) {
  if (op == MapOp::select)
    return with_computed_type(dtype, []<class T>() -> MapFunction { return select_typed<T>; });

  switch (dtype) {
    case DType::f32: return find_cheap_map<float>(op);
    case DType::f64: return find_float64_function(op);
    case DType::i32: return find_cheap_map<int32_t>(op);
    case DType::u32: return find_cheap_map<uint32_t>(op);
    case DType::i64: return find_cheap_map<int64_t>(op);
    case DType::u64: return find_cheap_map<uint64_t>(op);
    case DType::i8: return find_among<int8_t, MapOp::maximum>(op);
    case DType::u8: return find_cheap_map<uint8_t>(op);
    case DType::boolean: return op == MapOp::bit_not ? logical_not : find_cheap_map<uint8_t>(op);
    default: return nullptr;
  }
}

template <class From, class To>
HWY_FLATTEN void cast_typed(const void* const* arguments, void* result, int64_t count) {
  const auto* x = static_cast<const From*>(arguments[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = convert<To>(x[i]);
}

template <class From>
MapFunction find_typed_cast_from(DType to) {
  switch (to) {
    case DType::boolean: return cast_typed<From, bool>;
    case DType::i32: return cast_typed<From, int32_t>;
    case DType::i64: return cast_typed<From, int64_t>;
    case DType::f32: return cast_typed<From, float>;
    case DType::f64: return cast_typed<From, double>;
    default: return nullptr;
  }
}

inline MapFunction find_typed_cast(DType from, DType to) {
  if (from == DType::f32 && to == DType::i64) return cast_through_int32<float, int64_t>;
  switch (from) {
    case DType::boolean:
    case DType::u8: return find_typed_cast_from<uint8_t>(to);
    case DType::i32: return find_typed_cast_from<int32_t>(to);
    case DType::i64: return find_typed_cast_from<int64_t>(to);
    case DType::u64: return find_typed_cast_from<uint64_t>(to);
    case DType::f32: return find_typed_cast_from<float>(to);
    case DType::f64: return find_typed_cast_from<double>(to);
    default: return nullptr;
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Facts about element types, and the C++ type behind each.
#pragma once

#include <cstdint>
#include <optional>

#include "base/fail.h"
#include "base/half.h"
#include "headrace/tensor.h"

namespace headrace {

constexpr bool is_half(DType t) { return t == DType::f16 || t == DType::bf16; }
constexpr bool is_float(DType t) { return is_half(t) || t == DType::f32 || t == DType::f64; }
constexpr bool is_unsigned(DType t) {
  return t == DType::u8 || t == DType::u16 || t == DType::u32 || t == DType::u64;
}
constexpr bool is_integer(DType t) {
  return is_unsigned(t) || t == DType::i8 || t == DType::i16 || t == DType::i32 || t == DType::i64;
}

/// Whether primitives compute on `t`. Lowering keeps every other type from the back ends.
constexpr bool is_computable(DType t) {
  return is_float(t) || is_integer(t) || t == DType::boolean;
}

/// The bits that an element of a plain type takes in a file.
int bits_of(DType dtype);

/// The type that arithmetic on `t` is carried out in.
constexpr DType accumulation_type(DType t) { return is_half(t) ? DType::f32 : t; }

/// The type that ONNX numbers `code`, if headrace has it.
std::optional<DType> dtype_from_onnx(int64_t code);

/// Calls `visit.template operator()<T>()` with the C++ type of `dtype`, which is computable.
template <class Visitor>
decltype(auto) with_type(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::f32: return visit.template operator()<float>();
    case DType::f64: return visit.template operator()<double>();
    case DType::f16: return visit.template operator()<Float16>();
    case DType::bf16: return visit.template operator()<BFloat16>();
    case DType::i8: return visit.template operator()<int8_t>();
    case DType::i16: return visit.template operator()<int16_t>();
    case DType::i32: return visit.template operator()<int32_t>();
    case DType::i64: return visit.template operator()<int64_t>();
    case DType::u8: return visit.template operator()<uint8_t>();
    case DType::u16: return visit.template operator()<uint16_t>();
    case DType::u32: return visit.template operator()<uint32_t>();
    case DType::u64: return visit.template operator()<uint64_t>();
    case DType::boolean: return visit.template operator()<bool>();
    default: fail(ErrorKind::invalid_argument, "cannot compute on elements of type {}", dtype);
  }
}

}  // namespace headrace

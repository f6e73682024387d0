#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "headrace/tensor.h"
#include "support/bytes.h"

namespace headrace::server {

using Shape = std::vector<int64_t>;

/// "FP32", "BYTES" and so on; empty for a type that the protocol lacks.
std::string_view wire_name(DType dtype);
std::optional<DType> from_wire_name(std::string_view name);

/// Refuses a negative size, too many axes, and a count too large for any memory.
int64_t count_elements(std::span<const int64_t> shape);

/// Whether `shape` is one of those that `pattern` stands for, where -1 is any size.
bool matches(std::span<const int64_t> shape, std::span<const int64_t> pattern);

/// Reads the protocol's binary form: little-endian, each string after its four-byte length.
Tensor decode_tensor(DType dtype, Shape shape, std::string_view bytes);
Bytes encode_tensor(const Tensor& tensor);

/// Refuses `byte_count` unless a tensor of a plain type takes just that.
void require_byte_count(DType dtype, std::span<const int64_t> shape, uint64_t byte_count);

/// Each string counts with `bytes_per_string` more than its length.
size_t bytes_of(const Tensor& tensor, size_t bytes_per_string);

Tensor zeros(DType dtype, Shape shape);
Tensor on_host(const Tensor& tensor);

/// Shares the elements of `whole` from the one at `first` on.
Tensor part_of(const Tensor& whole, int64_t first, Shape shape);

/// The parts' elements one after another, in memory that a session on `device` reads best.
Tensor concatenate(std::span<const Tensor* const> parts, Shape shape, Device device);

/// Calls `visit` with a `std::type_identity` of the elements' type. False for the 16-bit floats,
/// which have none.
template <class Visit>
bool with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::boolean: visit(std::type_identity<bool>()); return true;
    case DType::u8: visit(std::type_identity<uint8_t>()); return true;
    case DType::u16: visit(std::type_identity<uint16_t>()); return true;
    case DType::u32: visit(std::type_identity<uint32_t>()); return true;
    case DType::u64: visit(std::type_identity<uint64_t>()); return true;
    case DType::i8: visit(std::type_identity<int8_t>()); return true;
    case DType::i16: visit(std::type_identity<int16_t>()); return true;
    case DType::i32: visit(std::type_identity<int32_t>()); return true;
    case DType::i64: visit(std::type_identity<int64_t>()); return true;
    case DType::f32: visit(std::type_identity<float>()); return true;
    case DType::f64: visit(std::type_identity<double>()); return true;
    case DType::string: visit(std::type_identity<std::string>()); return true;
    default: return false;
  }
}

/// A host tensor of a numeric type that holds `values`.
template <class Values>
Tensor make_tensor(DType dtype, Shape shape, const Values& values) {
  Tensor tensor = zeros(dtype, std::move(shape));
  with_element_type(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_arithmetic_v<T>) {
      T* element = tensor.elements<T>().data();
      for (const auto value : values) *element++ = static_cast<T>(value);
    }
  });
  return tensor;
}

}  // namespace headrace::server

#include "base/dtype.h"

#include <array>
#include <string_view>
#include <utility>

namespace headrace {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, 13> kNames{{
    {DType::f32, "float32"},
    {DType::f64, "float64"},
    {DType::f16, "float16"},
    {DType::bf16, "bfloat16"},
    {DType::i8, "int8"},
    {DType::i16, "int16"},
    {DType::i32, "int32"},
    {DType::i64, "int64"},
    {DType::u8, "uint8"},
    {DType::u16, "uint16"},
    {DType::u32, "uint32"},
    {DType::u64, "uint64"},
    {DType::boolean, "bool"},
}};

}  // namespace

size_t size_of(DType dtype) {
  return with_type(dtype, []<class T> { return sizeof(T); });
}

std::string to_string(DType dtype) {
  for (const auto& [known, name] : kNames) {
    if (known == dtype) return std::string(name);
  }
  return text("type {}", static_cast<int>(dtype));
}

std::optional<DType> dtype_from_onnx(int64_t code) {
  for (const auto& [known, name] : kNames) {
    if (static_cast<int64_t>(known) == code) return known;
  }
  return std::nullopt;
}

}  // namespace headrace

#include "base/dtype.h"

#include <array>
#include <string_view>

namespace headrace {
namespace {

struct Facts {
  DType dtype = DType::none;
  std::string_view name;
  std::string_view onnx_name;
  int bits = 0;
};

constexpr auto kTypes = std::to_array<Facts>({
    {DType::none, "none", "undefined", 0},
    {DType::f32, "float32", "float", 32},
    {DType::f64, "float64", "double", 64},
    {DType::f16, "float16", "float16", 16},
    {DType::bf16, "bfloat16", "bfloat16", 16},
    {DType::i2, "int2", "int2", 2},
    {DType::i4, "int4", "int4", 4},
    {DType::i8, "int8", "int8", 8},
    {DType::i16, "int16", "int16", 16},
    {DType::i32, "int32", "int32", 32},
    {DType::i64, "int64", "int64", 64},
    {DType::u2, "uint2", "uint2", 2},
    {DType::u4, "uint4", "uint4", 4},
    {DType::u8, "uint8", "uint8", 8},
    {DType::u16, "uint16", "uint16", 16},
    {DType::u32, "uint32", "uint32", 32},
    {DType::u64, "uint64", "uint64", 64},
    {DType::boolean, "bool", "bool", 8},
    {DType::c64, "complex64", "complex64", 64},
    {DType::c128, "complex128", "complex128", 128},
    {DType::f8e4m3fn, "float8_e4m3fn", "float8e4m3fn", 8},
    {DType::f8e4m3fnuz, "float8_e4m3fnuz", "float8e4m3fnuz", 8},
    {DType::f8e5m2, "float8_e5m2", "float8e5m2", 8},
    {DType::f8e5m2fnuz, "float8_e5m2fnuz", "float8e5m2fnuz", 8},
    {DType::f8e8m0, "float8_e8m0fnu", "float8e8m0", 8},
    {DType::f6e2m3, "float6_e2m3fn", "float6e2m3", 6},
    {DType::f6e3m2, "float6_e3m2fn", "float6e3m2", 6},
    {DType::f4e2m1, "float4_e2m1fn", "float4e2m1", 4},
    {DType::string, "string", "string", 8 * sizeof(std::string)},
    {DType::sequence, "sequence", "seq", 0},
    {DType::map, "map", "map", 0},
});

constexpr auto kByNumber = [] {
  std::array<Facts, 256> table{};
  for (const Facts& facts : kTypes) table[static_cast<uint8_t>(facts.dtype)] = facts;
  return table;
}();

const Facts& facts_of(DType dtype) {
  const Facts& facts = kByNumber[static_cast<uint8_t>(dtype)];
  if (facts.name.empty()) {
    fail(ErrorKind::invalid_argument, "{} is not an element type", static_cast<int>(dtype));
  }
  return facts;
}

}  // namespace

int bits_of(DType dtype) { return facts_of(dtype).bits; }

size_t size_of(DType dtype) { return (bits_of(dtype) + 7) / 8; }

std::string to_string(DType dtype) {
  const std::string_view name = kByNumber[static_cast<uint8_t>(dtype)].name;
  return name.empty() ? text("type {}", static_cast<int>(dtype)) : std::string(name);
}

std::string onnx_type_name(const TensorInfo& info) {
  std::string name = text("tensor({})", facts_of(info.dtype).onnx_name);
  if (info.dtype == DType::sequence && info.contents.size() == 1) {
    name = text("seq({})", onnx_type_name(info.contents[0]));
  } else if (info.dtype == DType::map && info.contents.size() == 2) {
    name = text("map({},{})", facts_of(info.contents[0].dtype).onnx_name,
                onnx_type_name(info.contents[1]));
  }
  return info.optional ? text("optional({})", name) : name;
}

std::optional<DType> dtype_from_onnx(int64_t code) {
  for (const Facts& facts : kTypes) {
    if (static_cast<int64_t>(facts.dtype) == code && is_array(facts.dtype)) return facts.dtype;
  }
  return std::nullopt;
}

}  // namespace headrace

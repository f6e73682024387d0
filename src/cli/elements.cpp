#include "elements.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <random>
#include <utility>

#include "reject.h"

namespace headrace::cli {
namespace {

double from_float16(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f, fraction = bits & 0x3ff;
  const double sign = (bits & 0x8000) != 0 ? -1 : 1;
  if (exponent == 0x1f) return fraction == 0 ? sign * INFINITY : NAN;
  if (exponent == 0) return sign * std::ldexp(fraction, -24);
  return sign * std::ldexp(fraction + 0x400, exponent - 25);
}

// These two take only positive, normal numbers that the type holds exactly.
uint16_t to_float16(float x) { return (std::bit_cast<uint32_t>(x) >> 13) - ((127 - 15) << 10); }
uint16_t to_bfloat16(float x) { return std::bit_cast<uint32_t>(x) >> 16; }

template <class T>
std::string spelled(std::complex<T> number) {
  return fmt::format("{}{:+}j", number.real(), number.imag());
}

/// The lowest `bits` of a byte, as a signed number.
int64_t low_bits(uint8_t byte, int bits) {
  const int sign = 1 << (bits - 1);
  return ((byte & (2 * sign - 1)) ^ sign) - sign;
}

template <class T>
void fill_with_ones(const Tensor& tensor) {
  std::ranges::fill(tensor.elements<T>(), T{1});
}

}  // namespace

Element element_at(const Tensor& tensor, int64_t index) {
  const auto as = [&]<class T>(const T& /*type*/) {
    return static_cast<const T*>(tensor.data())[index];
  };
  switch (tensor.dtype()) {
    case DType::f16: return from_float16(as(uint16_t{}));
    case DType::bf16: return double{std::bit_cast<float>(uint32_t{as(uint16_t{})} << 16)};
    case DType::f32: return double{as(float{})};
    case DType::f64: return as(double{});
    case DType::i8: return int64_t{as(int8_t{})};
    case DType::i16: return int64_t{as(int16_t{})};
    case DType::i32: return int64_t{as(int32_t{})};
    case DType::i64: return as(int64_t{});
    case DType::u8: return uint64_t{as(uint8_t{})};
    case DType::u16: return uint64_t{as(uint16_t{})};
    case DType::u32: return uint64_t{as(uint32_t{})};
    case DType::u64: return as(uint64_t{});
    case DType::boolean: return as(uint8_t{}) != 0;
    case DType::i4: return low_bits(as(uint8_t{}), 4);
    case DType::i2: return low_bits(as(uint8_t{}), 2);
    case DType::u4: return uint64_t{as(uint8_t{}) & 15U};
    case DType::u2: return uint64_t{as(uint8_t{}) & 3U};
    case DType::string: return as(std::string());
    case DType::c64: return spelled(as(std::complex<float>()));
    case DType::c128: return spelled(as(std::complex<double>()));
    default: return fmt::format("{:#04x}", as(uint8_t{}));
  }
}

Tensor generate(DType dtype, std::vector<int64_t> shape, uint32_t seed) {
  if (!is_array(dtype)) reject("an input that is a {} cannot be generated", to_string(dtype));
  Tensor tensor(dtype, std::move(shape));
  std::mt19937 engine(seed);
  // Steps of 1/256 are exact in every floating-point type.
  const auto next = [&] { return static_cast<float>(engine() % 256 + 1) / 256; };
  switch (dtype) {
    case DType::f16:
      for (uint16_t& bits : tensor.elements<uint16_t>()) bits = to_float16(next());
      break;
    case DType::bf16:
      for (uint16_t& bits : tensor.elements<uint16_t>()) bits = to_bfloat16(next());
      break;
    case DType::f32: std::ranges::generate(tensor.elements<float>(), next); break;
    case DType::f64: std::ranges::generate(tensor.elements<double>(), next); break;
    case DType::string: std::ranges::fill(tensor.elements<std::string>(), "1"); break;
    case DType::boolean:
    case DType::i2:
    case DType::u2:
    case DType::i4:
    case DType::u4:
    case DType::i8:
    case DType::u8: fill_with_ones<uint8_t>(tensor); break;
    case DType::i16:
    case DType::u16: fill_with_ones<uint16_t>(tensor); break;
    case DType::i32:
    case DType::u32: fill_with_ones<uint32_t>(tensor); break;
    case DType::i64:
    case DType::u64: fill_with_ones<uint64_t>(tensor); break;
    default: reject("an input of type {} cannot be generated; give a .pb file", to_string(dtype));
  }
  return tensor;
}

}  // namespace headrace::cli

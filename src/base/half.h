// The two 16-bit float formats, for storage. Conversions round to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace headrace {

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    constexpr uint32_t kInfinity = 0x7f800000, kOverflow = 0x47800000, kSmallestNormal = 0x38800000;
    const auto raw = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = raw & 0x7fffffff;
    uint32_t result = 0;
    if (magnitude >= kOverflow) {
      result = magnitude > kInfinity ? 0x7e00 : 0x7c00;
    } else if (magnitude < kSmallestNormal) {
      // Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    } else {
      result = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>((raw >> 16 & 0x8000) | result);
  }

  explicit operator float() const {
    const uint32_t sign = (bits & 0x8000U) << 16, shifted = (bits & 0x7fffU) << 13;
    if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | shifted);
    return std::bit_cast<float>(sign | shifted) * 0x1p112F;
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto raw = std::bit_cast<uint32_t>(value);
    const bool is_nan = (raw & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>((is_nan ? raw | 0x400000 : raw + 0x7fff + (raw >> 16 & 1)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace headrace

#include "base/elements.h"

#include <gtest/gtest.h>

#include <cmath>

namespace headrace {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class Half>
float from_bits(int bits) {
  Half half;
  half.bits = static_cast<uint16_t>(bits);
  return static_cast<float>(half);
}

/// Checks each finite value, and the floats around the midpoint between it and the next.
template <class Half>
void expect_rounding_to_nearest_even(int infinity_bits) {
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const float value = from_bits<Half>(bits);
    const float spacing = bits + 1 < infinity_bits ? from_bits<Half>(bits + 1) - value
                                                   : value - from_bits<Half>(bits - 1);
    const float middle = value + spacing / 2;
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, kInfinity)).bits, bits + 1);
  }
  EXPECT_EQ(from_bits<Half>(infinity_bits), kInfinity);
  EXPECT_EQ(Half(kInfinity).bits, infinity_bits);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001)))));
}

TEST(Half, Float16RoundsToNearestEven) { expect_rounding_to_nearest_even<Float16>(0x7c00); }
TEST(Half, BFloat16RoundsToNearestEven) { expect_rounding_to_nearest_even<BFloat16>(0x7f80); }

TEST(Half, BitsHaveTheirStandardMeaning) {
  EXPECT_EQ(from_bits<Float16>(0x0001), 0x1p-24F);
  EXPECT_EQ(from_bits<Float16>(0x3c00), 1);
  EXPECT_EQ(from_bits<Float16>(0xfbff), -65504);
  EXPECT_EQ(from_bits<BFloat16>(0x4049), 3.140625F);
}

TEST(Convert, FloatsTruncateSaturateAndThenWrap) {
  EXPECT_EQ(convert<int32_t>(-2.9F), -2);
  EXPECT_EQ(convert<uint8_t>(257.5), 1);
  EXPECT_EQ(convert<int64_t>(1e30F), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(convert<int64_t>(-kInfinity), std::numeric_limits<int64_t>::min());
  EXPECT_EQ(convert<int32_t>(std::nanf("")), 0);
  EXPECT_TRUE(convert<bool>(0.25F));
}

TEST(Convert, IntegersKeepAllTheirBits) {
  const std::vector<int64_t> values{(int64_t{1} << 53) + 1, -1};
  EXPECT_EQ(to_integers(converted(from_integers(DType::i64, {2}, values), DType::u64)), values);
}

}  // namespace
}  // namespace headrace

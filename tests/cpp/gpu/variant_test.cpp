#include "gpu/variant.h"

#include <gtest/gtest.h>

#include <string>

namespace headrace::test {
namespace {

struct ByRows {
  int count;

  std::string name() const { return "rows" + std::to_string(count); }
  bool operator==(const ByRows&) const = default;
};

struct ByColumns {
  int count;

  std::string name() const { return "columns" + std::to_string(count); }
  bool operator==(const ByColumns&) const = default;
};

TEST(GpuVariant, IsEqualOnlyToTheSameValueOfTheSameType) {
  const gpu::Variant variant = ByRows{4};
  EXPECT_TRUE(variant == gpu::Variant(ByRows{4}));
  EXPECT_FALSE(variant == gpu::Variant(ByRows{8}));
  EXPECT_FALSE(variant == gpu::Variant(ByColumns{4}));
}

TEST(GpuVariant, GivesBackOnlyWhatItHolds) {
  const gpu::Variant variant = ByColumns{3};
  EXPECT_EQ(variant.name(), "columns3");
  EXPECT_EQ(variant.get<ByColumns>().count, 3);
  EXPECT_FALSE(variant.as<ByRows>().has_value());
}

}  // namespace
}  // namespace headrace::test

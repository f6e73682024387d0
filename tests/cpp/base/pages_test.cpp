#include "base/pages.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "system/system.h"

namespace headrace {
namespace {

using test::is_mapped;

constexpr int64_t kPart = 256 << 10;

/// Three tensors side by side, each filled with its index.
std::array<Tensor, 3> neighbours() {
  PageCutter cutter;
  const Tensor first = cutter.cut(DType::u8, {2 * kPart});  // Makes the next mapping long enough.
  std::array<Tensor, 3> parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = cutter.cut(DType::u8, {kPart});
    std::ranges::fill(parts[i].elements<uint8_t>(), i);
  }
  return parts;
}

TEST(Pages, ATensorGivesBackItsOwnPartAlone) {
  auto parts = neighbours();
  void* middle = parts[1].data();
  EXPECT_EQ(middle, static_cast<std::byte*>(parts[0].data()) + kPart);
  parts[1] = {};
  EXPECT_FALSE(is_mapped(middle));
  EXPECT_EQ(std::ranges::count(parts[0].elements<uint8_t>(), 0), kPart);
  EXPECT_EQ(std::ranges::count(parts[2].elements<uint8_t>(), 2), kPart);
}

TEST(Pages, DroppedNeighboursAreTakenAsOne) {
  auto parts = neighbours();
  void* start = parts[0].data();
  std::shared_ptr<void> taken;
  {
    SparePages spares;
    const SparePages::Exchange exchange(spares);
    EXPECT_EQ(SparePages::take(3 * kPart), nullptr);
    for (const int i : {0, 2, 1}) parts[i] = {};
    taken = SparePages::take(2 * kPart + 1);
  }
  ASSERT_EQ(taken.get(), start);
  auto* bytes = static_cast<uint8_t*>(start);
  EXPECT_EQ(bytes[2 * kPart], 2);
  EXPECT_FALSE(is_mapped(bytes + 2 * kPart + kPart / 2));
  taken.reset();
  EXPECT_FALSE(is_mapped(start));
}

TEST(Pages, SparesDoNotPileUp) {
  auto parts = neighbours();
  void *kept = parts[0].data(), *surplus = parts[1].data();
  SparePages spares;
  const SparePages::Exchange exchange(spares);
  EXPECT_EQ(SparePages::take(kPart), nullptr);
  parts[0] = {};
  parts[1] = {};
  EXPECT_TRUE(is_mapped(kept));
  EXPECT_FALSE(is_mapped(surplus));
  EXPECT_EQ(SparePages::take(2 * kPart), nullptr);
  EXPECT_FALSE(is_mapped(kept));
}

TEST(Pages, APassingTensorLeavesItsPagesAsSpares) {
  SparePages spares;
  const SparePages::Exchange exchange(spares);
  const void* pages = passing_tensor(DType::u8, {kPart}).data();
  EXPECT_EQ(SparePages::take(kPart).get(), pages);
}

}  // namespace
}  // namespace headrace

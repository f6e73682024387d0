#include "runtime/host_blocks.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace headrace::runtime {
namespace {

TEST(HostBlocks, ReusesABlockOnlyOnceEveryCopyIsDropped) {
  const auto blocks = std::make_shared<HostBlocks>();
  Tensor first = blocks->allocate(DType::f32, {100'000});
  Tensor view = first.reshaped({1000, 100});
  const void* address = first.data();
  first = {};
  const Tensor second = blocks->allocate(DType::f32, {100'000});
  EXPECT_NE(second.data(), address);
  view = {};
  EXPECT_EQ(blocks->allocate(DType::f32, {100'100}).data(), address);
}

TEST(HostBlocks, AnOutputOutlivesThem) {
  auto blocks = std::make_shared<HostBlocks>();
  const Tensor output = blocks->allocate(DType::u8, {1 << 20});
  std::ranges::fill(output.elements<uint8_t>(), 7);
  blocks.reset();
  EXPECT_EQ(std::ranges::count(output.elements<uint8_t>(), 7), 1 << 20);
}

}  // namespace
}  // namespace headrace::runtime

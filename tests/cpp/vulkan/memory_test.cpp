#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "vulkan/availability.h"
#include "vulkan/memory/free_ranges.h"
#include "vulkan/on_vulkan.h"

namespace headrace::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

TEST(FreeRanges, NeverGiveAByteTwiceAndMergeAgain) {
  constexpr size_t kBytes = 200;
  vulkan::FreeRanges ranges(kBytes);
  std::string used(kBytes, '.');
  std::vector<std::pair<size_t, size_t>> taken;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int step = 0; step < 2000; ++step) {
    const size_t bytes = 1 + random() % 30;
    const size_t first_fit = used.find(std::string(bytes, '.'));
    ASSERT_EQ(ranges.take(bytes).value_or(std::string::npos), first_fit);
    if (first_fit != std::string::npos) {
      used.replace(first_fit, bytes, bytes, '#');
      taken.emplace_back(first_fit, bytes);
      continue;
    }
    std::ranges::shuffle(taken, random);
    for (const size_t kept = random() % taken.size(); taken.size() > kept; taken.pop_back()) {
      const auto [offset, size] = taken.back();
      ranges.give_back(offset, size);
      used.replace(offset, size, size, '.');
    }
    ASSERT_EQ(ranges.is_all_free(), taken.empty());
  }
}

using VulkanMemory = OnVulkan;

TEST_F(VulkanMemory, TenThousandSmallAllocationsShareBlocksAndGiveThemBack) {
  vulkan::Allocator allocator(vulkan::usable_gpu(0).logical(), vulkan::Allocator::Place::device);
  std::vector<std::shared_ptr<const vulkan::Allocation>> held;
  std::set<VkBuffer> buffers;
  for (size_t i = 0; i < 10'000; ++i) {
    held.push_back(allocator.allocate(i * 3));
    buffers.insert(held.back()->region.buffer);
    ASSERT_EQ(held.back()->address % 256, 0U);
  }
  EXPECT_EQ(buffers.size(), 3U);
  held.push_back(allocator.allocate(100 * kMiB));
  held.clear();
  EXPECT_EQ(allocator.reserved_bytes(), 64 * kMiB);
}

TEST_F(VulkanMemory, ModelsThatComeAndGoLeaveNothing) {
  const Chain chain{.width = 256};
  const vulkan::Gpu& gpu = vulkan::usable_gpu(0);
  const auto reserved_after = [&](int models) {
    for (int i = 0; i < models; ++i)
      expect_right(chain.model().load({.device = kVulkan}), chain, 2);
    return gpu.device_memory().reserved_bytes() + gpu.host_memory().reserved_bytes();
  };
  const size_t reserved = reserved_after(2);
  EXPECT_EQ(reserved_after(70), reserved);
}

TEST_F(VulkanMemory, EightCallersShareOneCopyOfTheWeights) {
  const Chain chain;
  const Session session = chain.model().load({.device = kVulkan});
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (int i = 0; i < 8; ++i) {
      callers.emplace_back([&, i] {
        for (int call = 0; call < 20; ++call) expect_right(session, chain, 1 + i * 10 + call);
      });
    }
  }
  EXPECT_LT(session.memory().weights, 2 * sizeof(float) * chain.width * chain.width * chain.depth);
}

TEST_F(VulkanMemory, ASmallerCallSurvivesOneOverTheLimit) {
  const Chain chain;
  const Session session = chain.model().load({.device = kVulkan, .gpu_mem_limit = kMiB});
  EXPECT_THAT([&] { expect_right(session, chain, 4000); },
              fails_with(ErrorKind::out_of_memory, "gpu_mem_limit is 1048576"));
  expect_right(session, chain, 100);
  EXPECT_LE(session.memory().total(), kMiB);
}

TEST_F(VulkanMemory, QueuedRunsReuseTheOutputsThatWereDropped) {
  const Chain chain;
  const Session session = chain.model().load({.device = kVulkan});
  const NamedTensors inputs{{"x", copy_to(chain.input(16), kVulkan)}};
  for (int i = 0; i < 200; ++i) session.enqueue(inputs, {.output_device = kVulkan});
  EXPECT_EQ(session.memory().outputs, inputs.at("x").byte_count());
}

TEST_F(VulkanMemory, MoreThanTheDeviceHasIsAnError) {
  EXPECT_THAT([] { allocate(kVulkan, DType::u8, {int64_t{1} << 42}); },
              fails_with(ErrorKind::out_of_memory, "cannot allocate"));
  EXPECT_EQ(device_problem(kVulkan), "");
}

}  // namespace
}  // namespace headrace::test

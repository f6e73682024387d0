#include "gpu/heap.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "gpu/arena.h"
#include "gpu/fake_accelerator.h"

namespace headrace::test {
namespace {

using gpu::Heap;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t kKiB = 1024;
constexpr gpu::StreamIdentity kStream{.id = 1};
constexpr gpu::StreamIdentity kOtherStream{.id = 2};

class GpuHeap : public testing::Test {
 protected:
  std::shared_ptr<Heap> make_heap(Heap::Limits limits = {}) const {
    return std::make_shared<Heap>(device, limits);
  }

  FakeAccelerator device;
};

TEST_F(GpuHeap, CountsEachUseAndOnlyOutputsArePublic) {
  const auto heap = make_heap();
  auto weights = heap->allocate(100, &MemoryUsage::weights);
  const auto output = heap->allocate(30, &MemoryUsage::outputs);
  EXPECT_EQ(heap->usage().weights, 100);
  EXPECT_EQ(heap->usage().outputs, 30);
  EXPECT_EQ(device.private_bytes, 100);
  EXPECT_EQ(device.public_bytes, 30);

  weights.reset();
  EXPECT_EQ(heap->usage().total(), 30);
  EXPECT_EQ(device.private_bytes, 0);
}

TEST_F(GpuHeap, TheLimitIsKeptToTheByte) {
  const auto heap = make_heap({.total = 1000});
  const auto weights = heap->allocate(600, &MemoryUsage::weights);
  EXPECT_THAT(
      [&] { heap->allocate(401, &MemoryUsage::arenas); },
      ThrowsMessage<Error>(HasSubstr("holds 600 (600 in weights), and gpu_mem_limit is 1000")));
  EXPECT_NO_THROW(heap->allocate(400, &MemoryUsage::arenas));
}

TEST_F(GpuHeap, WhatTheDeviceRefusesIsNotCounted) {
  device.capacity_bytes = 100;
  const auto heap = make_heap();
  EXPECT_THROW(heap->allocate(101, &MemoryUsage::arenas), Error);
  EXPECT_EQ(heap->usage().total(), 0);
}

TEST_F(GpuHeap, IdleMemoryIsFreedBeforeAnAllocationFails) {
  device.capacity_bytes = 8 * kKiB;
  std::shared_ptr<void> spare;
  const auto heap = std::make_shared<Heap>(device, Heap::Limits{}, [&] { spare.reset(); });
  spare = heap->allocate(4 * kKiB, &MemoryUsage::arenas);
  heap->lend(4 * kKiB, kStream);
  ASSERT_EQ(heap->usage().total(), 8 * kKiB);

  const auto weights = heap->allocate(8 * kKiB, &MemoryUsage::weights);
  EXPECT_EQ(heap->usage().total(), 8 * kKiB);
  EXPECT_EQ(spare, nullptr);
}

TEST_F(GpuHeap, ADroppedOutputIsReusedOnlyOnItsStream) {
  const auto heap = make_heap();
  Heap::Loan first = heap->lend(kKiB, kStream);
  const Heap::Loan meanwhile = heap->lend(kKiB, kStream);
  EXPECT_NE(meanwhile.memory, first.memory);

  first.lease.reset();
  EXPECT_NE(heap->lend(kKiB, kOtherStream).memory, first.memory);
  EXPECT_EQ(heap->lend(kKiB, kStream).memory, first.memory);
}

TEST_F(GpuHeap, StreamsThatFollowTheDefaultShareAnOutputOnceItsWorkIsDone) {
  const auto heap = make_heap();
  Heap::Loan first = heap->lend(kKiB, {.id = 1, .follows_default = true});
  const void* address = first.memory.get();
  first.lease.reset();
  const Heap::Loan during_work = heap->lend(kKiB, {.id = 2, .follows_default = true});
  EXPECT_NE(during_work.memory.get(), address);

  first.memory.reset();
  EXPECT_EQ(heap->lend(kKiB, {.id = 2, .follows_default = true}).memory.get(), address);
}

TEST_F(GpuHeap, AGrowingOutputAllocatesOnceForEachDoubling) {
  const auto heap = make_heap();
  for (size_t bytes = kKiB; bytes <= 16 * kKiB; bytes += 16) heap->lend(bytes, kStream);
  EXPECT_EQ(device.allocations, 5);
}

TEST_F(GpuHeap, ASmallOutputLeavesALargeBlockAlone) {
  const auto heap = make_heap();
  const void* large = heap->lend(64 * kKiB, kStream).memory.get();
  EXPECT_NE(heap->lend(31 * kKiB, kStream).memory.get(), large);
}

TEST_F(GpuHeap, IdleOutputsAreBoundedAndCanBeReleased) {
  const auto heap = make_heap({.idle = 3 * kKiB});
  std::vector<Heap::Loan> loans(10);
  for (Heap::Loan& loan : loans) loan = heap->lend(kKiB, kStream);
  loans.clear();
  EXPECT_EQ(device.public_bytes, 3 * kKiB);

  heap->release_idle();
  EXPECT_EQ(device.public_bytes, 0);
}

TEST_F(GpuHeap, AnOutputMayOutliveIt) {
  std::shared_ptr<void> lease = make_heap()->lend(kKiB, kStream).lease;
  EXPECT_EQ(device.public_bytes, kKiB);
  lease.reset();
  EXPECT_EQ(device.public_bytes, 0);
}

class GpuArena : public GpuHeap {
 protected:
  void reserve_repeatedly(int runs, size_t bytes) {
    for (int run = 0; run < runs; ++run) arena.reserve(bytes, *heap);
  }

  std::shared_ptr<Heap> heap = make_heap();
  gpu::Arena arena{&MemoryUsage::arenas};
};

TEST_F(GpuArena, StaysPutWithinItsHeadroom) {
  const gpu::Address address = arena.reserve(1600, *heap);
  EXPECT_EQ(heap->usage().arenas, 1700);
  EXPECT_EQ(arena.reserve(1700, *heap), address);
  EXPECT_EQ(device.allocations, 1);
}

TEST_F(GpuArena, FreesBeforeItGrows) {
  arena.reserve(1600, *heap);
  arena.reserve(3200, *heap);
  EXPECT_EQ(device.peak_bytes, 3400);
}

TEST_F(GpuArena, LeavesPendingWorkItsMemory) {
  arena.reserve(1600, *heap);
  const std::shared_ptr<void> kept_by_work = arena.memory();
  arena.reserve(3200, *heap);
  EXPECT_EQ(heap->usage().arenas, 1700 + 3400);
}

TEST_F(GpuArena, GoesWithoutHeadroomNearTheLimit) {
  heap = make_heap({.total = 1650});
  arena.reserve(1600, *heap);
  EXPECT_EQ(heap->usage().arenas, 1600);
}

TEST_F(GpuArena, ShrinksToTheLargestOfAHundredSmallRuns) {
  arena.reserve(16000, *heap);
  reserve_repeatedly(1, 3200);
  reserve_repeatedly(98, 160);
  EXPECT_EQ(heap->usage().arenas, 17000);
  reserve_repeatedly(1, 160);
  EXPECT_EQ(heap->usage().arenas, 3400);
}

TEST_F(GpuArena, OneLargeRunRestartsTheCount) {
  for (int round = 0; round < 3; ++round) {
    arena.reserve(16000, *heap);
    reserve_repeatedly(99, 160);
  }
  EXPECT_EQ(device.allocations, 1);
}

}  // namespace
}  // namespace headrace::test

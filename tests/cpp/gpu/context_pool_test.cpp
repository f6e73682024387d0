#include "gpu/context_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "gpu/fake_accelerator.h"
#include "gpu/model_resources.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct FakeWork final : gpu::PendingWork {
  bool is_done() override { return ended; }
  void wait() override { ended = true; }
  void order_before(Stream stream) override { ordered_before.push_back(stream); }
  bool has_ended() const override { return ended; }
  void release_memory() override { released = true; }
  void drain() noexcept override { drained = true; }

  bool ended = false;
  bool released = false;
  bool drained = false;
  std::vector<Stream> ordered_before;
};

struct FakeContext final : gpu::Context {
  Stream own_stream() const override { return reinterpret_cast<Stream>(&stream); }

  mutable int stream = 0;
};

class GpuContextPool : public testing::Test {
 protected:
  static gpu::StreamIdentity stream(uint64_t id, uint64_t capture_id = 0) {
    static std::array<int, 16> streams{};
    return {
        .handle = reinterpret_cast<Stream>(&streams.at(id)), .id = id, .capture_id = capture_id};
  }

  /// As a call that does not wait.
  std::shared_ptr<FakeWork> enqueue_on(uint64_t id) {
    const auto work = std::make_shared<FakeWork>();
    const std::shared_ptr<gpu::Context> context = pool().borrow(stream(id));
    context->arena.reserve(kArenaBytes, *model->heap);
    context->pending.push_back(work);
    context->last_stream = id;
    pool().give_back(context);
    return work;
  }

  gpu::ContextPool& pool() { return model->contexts; }

  static constexpr size_t kArenaBytes = 1600;

  FakeAccelerator device;
  int contexts_made = 0;
  std::unique_ptr<gpu::ModelResources> model =
      std::make_unique<gpu::ModelResources>(device, 0, [this] {
        ++contexts_made;
        return std::make_shared<FakeContext>();
      });
};

TEST_F(GpuContextPool, ConcurrentCallsGetOneEachAndTheLatestIsReused) {
  const auto first = pool().borrow(std::nullopt);
  const auto second = pool().borrow(std::nullopt);
  EXPECT_NE(first, second);
  pool().give_back(second);
  pool().give_back(first);
  EXPECT_EQ(pool().borrow(std::nullopt), first);
}

TEST_F(GpuContextPool, OneWithPendingWorkIsLentOnlyToItsStream) {
  enqueue_on(1);
  enqueue_on(1);
  EXPECT_EQ(contexts_made, 1);
  EXPECT_THAT(pool().borrow(stream(2))->pending, IsEmpty());
  EXPECT_THAT(pool().borrow(std::nullopt)->pending, IsEmpty());
  EXPECT_EQ(contexts_made, 3);
}

TEST_F(GpuContextPool, WorkThatHasEndedIsReleasedAndFreesItsContext) {
  const auto earlier = enqueue_on(1);
  const auto later = enqueue_on(1);
  earlier->ended = true;
  pool().drop_idle();
  EXPECT_TRUE(earlier->released);
  EXPECT_FALSE(later->released);

  later->ended = true;
  enqueue_on(2);
  EXPECT_TRUE(later->released);
  EXPECT_EQ(contexts_made, 1);
}

TEST_F(GpuContextPool, PastEightBusyOnesACallGoesBehindTheOldest) {
  std::vector<std::shared_ptr<FakeWork>> works;
  for (uint64_t id = 1; id <= 9; ++id) works.push_back(enqueue_on(id));
  EXPECT_EQ(contexts_made, 8);
  EXPECT_THAT(works[0]->ordered_before, ElementsAre(stream(9).handle));

  const auto context = pool().borrow(std::nullopt);
  EXPECT_THAT(works[1]->ordered_before, ElementsAre(context->own_stream()));
}

TEST_F(GpuContextPool, OnlyTheCallsOfOneCaptureOnOneStreamShare) {
  const auto first = pool().give_away(stream(1, /*capture_id=*/7));
  EXPECT_EQ(pool().give_away(stream(1, /*capture_id=*/7)), first);
  const auto other_capture = pool().give_away(stream(1, /*capture_id=*/8));
  EXPECT_NE(other_capture, first);
  EXPECT_NE(pool().give_away(stream(2, /*capture_id=*/8)), other_capture);
}

TEST_F(GpuContextPool, IdleArenasMakeRoomButBusyOnesStay) {
  const auto work = enqueue_on(1);
  device.capacity_bytes = device.private_bytes;
  EXPECT_THROW(model->heap->allocate(kArenaBytes, &MemoryUsage::weights), Error);
  work->ended = true;
  EXPECT_NO_THROW(model->heap->allocate(kArenaBytes, &MemoryUsage::weights));
}

TEST_F(GpuContextPool, DroppingTheModelWaitsForPendingWork) {
  const auto work = enqueue_on(1);
  model.reset();
  EXPECT_TRUE(work->drained);
  EXPECT_EQ(device.private_bytes, 0);
}

}  // namespace
}  // namespace headrace::test

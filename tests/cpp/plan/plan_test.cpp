#include "plan/plan.h"

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "plan/weight_store.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Five products in a chain, each with a result of `rows` by 16.
class Chain : public testing::Test {
 protected:
  Chain() {
    ir::Value x = graph.input(DType::f32, {graph.size(0), 16});
    for (int i = 0; i < 5; ++i) x = linear(graph, x, 16);
    program = graph.compile({x});
    plan = plan::make_plan(program, Sizes{40});
  }

  plan::Placement& result_of(int step) { return plan.buffers[program.steps[step].output]; }

  void expect_fault(const std::string& fault) const {
    EXPECT_THAT([&] { check_plan(program, plan); }, ThrowsMessage<Error>(HasSubstr(fault)));
  }

  Graph graph{{4}};
  ir::Program program;
  plan::Plan plan;
};

TEST_F(Chain, TwoBuffersServeAllItsSteps) {
  EXPECT_NO_THROW(check_plan(program, plan));
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * 2 * 40 * 16);
}

TEST_F(Chain, BuffersOfOddSizesAreAligned) {
  plan = plan::make_plan(program, Sizes{3});
  for (int step = 0; step < 4; ++step) EXPECT_EQ(result_of(step).offset % plan::kArenaAlignment, 0);
}

TEST_F(Chain, EmptyStepsAreLeftOut) {
  plan = plan::make_plan(program, Sizes{0});
  EXPECT_TRUE(plan.steps.empty());
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST_F(Chain, TheCheckerCatchesAResultOverItsOperand) {
  result_of(1).offset = result_of(0).offset;
  expect_fault("already overwritten");
}

TEST_F(Chain, TheCheckerCatchesStepsOutOfOrder) {
  std::swap(plan.steps[1], plan.steps[2]);
  expect_fault("not yet written");
}

TEST_F(Chain, TheCheckerCatchesAShortArena) {
  --plan.arena_bytes;
  expect_fault("outside the arena");
}

TEST_F(Chain, TheCheckerCatchesAReadPastABuffer) {
  ++plan.steps[2].operands[0].offset;
  expect_fault("outside its buffer");
}

TEST(Plan, KeepsAValueUntilItsLastReader) {
  Graph graph({4});
  const ir::Value first = linear(graph, graph.input(DType::f32, {graph.size(0), 16}), 16);
  ir::Value x = first;
  for (int i = 0; i < 4; ++i) x = linear(graph, x, 16);
  const ir::Program program = graph.compile({x + first});
  const plan::Plan plan = plan::make_plan(program, Sizes{40});
  EXPECT_NO_THROW(check_plan(program, plan));
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * 3 * 40 * 16);
}

TEST(WeightStore, MakesEachFormOnceForAllThreads) {
  const ir::Value weight = Graph({}).weight(DType::f32, {8});
  plan::WeightStore store;
  std::atomic<int> made = 0;
  const auto fetch_both = [&] {
    for (const char* form : {"one", "another"}) {
      store.get(weight, form, [&](const Tensor& elements) {
        ++made;
        return elements;
      });
    }
  };
  {
    const std::jthread a(fetch_both), b(fetch_both), c(fetch_both);
  }
  EXPECT_EQ(made, 2);
  EXPECT_EQ(store.byte_count(), sizeof(float) * 2 * 8);
}

}  // namespace
}  // namespace headrace::test

#include "plan/plan.h"

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "cuda/target.h"
#include "plan/weight_store.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Five matmuls in a chain, each with a result of `rows` by 16.
class MatmulChain : public testing::Test {
 protected:
  MatmulChain() {
    ir::Value x = graph.input(DType::f32, {graph.size(0), 16});
    for (int i = 0; i < 5; ++i) x = linear(graph, x, 16);
    program = graph.compile({x});
    plan = plan::make_plan(program, Sizes{40});
  }

  plan::BufferPlacement& result_of(int step) {
    return plan.buffers[program.steps[step].outputs.front().buffer];
  }

  void expect_fault(const std::string& fault) const {
    EXPECT_THAT([&] { check_plan(program, plan); }, ThrowsMessage<Error>(HasSubstr(fault)));
  }

  Graph graph{{4}};
  ir::Program program;
  plan::Plan plan;
};

TEST_F(MatmulChain, TwoBuffersServeAllItsSteps) {
  EXPECT_NO_THROW(check_plan(program, plan));
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * 2 * 40 * 16);
}

TEST_F(MatmulChain, BuffersOfOddSizesAreAligned) {
  plan = plan::make_plan(program, Sizes{3});
  for (int step = 0; step < 4; ++step) EXPECT_EQ(result_of(step).offset % plan::kArenaAlignment, 0);
}

TEST_F(MatmulChain, EmptyStepsAreLeftOut) {
  plan = plan::make_plan(program, Sizes{0});
  EXPECT_TRUE(plan.steps.empty());
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST_F(MatmulChain, TheCheckerCatchesAResultOverItsOperand) {
  result_of(1).offset = result_of(0).offset;
  expect_fault("has not declared as an alias");
}

TEST_F(MatmulChain, TheCheckerCatchesStepsOutOfOrder) {
  std::vector<plan::PlannedStep> swapped;
  for (int i = 0; i < std::ssize(plan.steps); ++i)
    swapped.push_back(plan.steps[i == 1 || i == 2 ? 3 - i : i]);
  plan.steps = std::move(swapped);
  expect_fault("not yet written");
}

TEST_F(MatmulChain, TheCheckerCatchesAShortArena) {
  --plan.arena_bytes;
  expect_fault("outside the arena");
}

TEST_F(MatmulChain, TheCheckerCatchesAReadPastABuffer) {
  ++plan.kinds->at(plan.steps[2].kind).operands[0].offset;
  expect_fault("outside its buffer");
}

/// Three chains of matmuls that share nothing but their input, and are then added.
class Towers : public testing::Test {
 protected:
  Towers() {
    const ir::Value x = graph.input(DType::f32, {graph.size(0), 64});
    Values ends;
    for (int tower = 0; tower < 3; ++tower) {
      ends.push_back(x);
      for (int i = 0; i < 6; ++i) ends.back() = relu(linear(graph, ends.back(), 64));
    }
    program = graph.compile({softmax(ends[0] + ends[1] + ends[2])});
  }

  plan::Plan plan_for(int64_t rows) const {
    return plan::make_plan(program, Sizes{rows}, cuda::kCostModel);
  }

  Graph graph{{4}};
  ir::Program program;
};

TEST_F(Towers, SmallStepsTakeALaneForEach) {
  EXPECT_EQ(plan_for(40).lanes, 3);
  EXPECT_NO_THROW(check_plan(program, plan_for(40)));
}

TEST_F(Towers, StepsThatFillTheDeviceStayOnOne) { EXPECT_EQ(plan_for(1'000'000).lanes, 1); }

TEST_F(Towers, TheCheckerCatchesEachRemovedWait) {
  const plan::Plan whole = plan_for(40);
  int removed = 0;
  for (size_t step = 0; step < whole.steps.size(); ++step) {
    for (int wait = 0; wait < std::ssize(whole.steps[step].waits); ++wait, ++removed) {
      plan::Plan plan = whole;
      plan.steps[step].waits.erase(plan.steps[step].waits.begin() + wait);
      EXPECT_THAT([&] { check_plan(program, plan); },
                  ThrowsMessage<Error>(HasSubstr("does not wait for it")));
    }
  }
  EXPECT_GE(removed, 2);
}

TEST_F(Towers, TheCheckerCatchesMemoryReusedAcrossLanes) {
  plan::Plan plan = plan_for(40);
  plan.buffers = plan::make_plan(program, Sizes{40}).buffers;
  EXPECT_THAT([&] { check_plan(program, plan); },
              ThrowsMessage<Error>(HasSubstr("does not wait for it")));
}

TEST_F(MatmulChain, StaysOnOneLane) {
  EXPECT_EQ(plan::make_plan(program, Sizes{40}, cuda::kCostModel).lanes, 1);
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
  const auto shared = std::make_shared<plan::SharedWeights>();
  plan::WeightStore store(shared);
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
  EXPECT_EQ(shared->byte_count(), sizeof(float) * 2 * 8);
}

}  // namespace
}  // namespace headrace::test

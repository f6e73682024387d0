// Steps that write in place, or write parts of a buffer, and the checker's proofs about them.
#include <gmock/gmock.h>

#include "base/fail.h"
#include "cuda/target.h"
#include "plan/plan.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Planned : public testing::Test {
 protected:
  void compile(const Values& outputs, const plan::CostModel& costs = {}) {
    program = graph.compile(outputs);
    plan = plan::make_plan(program, Sizes{kRows}, costs);
    check_plan(program, plan);
  }

  int step_named(const std::string& name) const {
    const std::vector<std::string> names = step_names(program);
    const auto found = std::ranges::find(names, name);
    expect(found != names.end(), "a step of that name");
    return static_cast<int>(found - names.begin());
  }

  ir::Output& output_of(int step) { return program.steps[step].outputs.front(); }
  plan::BufferPlacement& result_of(int step) { return plan.buffers[output_of(step).buffer]; }
  plan::StepSizes& sizes_of(int step) { return plan.kinds->at(plan.steps[step].kind); }

  void expect_fault(const std::string& fault) const {
    EXPECT_THAT([&] { check_plan(program, plan); }, ThrowsMessage<Error>(HasSubstr(fault)));
  }

  /// A value that is stored, since nothing fuses with a scan.
  static Value stored(const Value& value) { return scan(ir::ReduceOp::sum, value, 1); }

  static constexpr int64_t kRows = 16;
  Graph graph{{4}};
  Value x = graph.input(DType::f32, {graph.size(0), 16});
  ir::Program program;
  plan::Plan plan;
};

class InPlace : public Planned {};

TEST_F(InPlace, AMapTakesThePlaceOfItsDeadOperand) {
  compile({stored(-stored(x))});
  EXPECT_EQ(result_of(1).offset, result_of(0).offset);
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * kRows * 16);
}

TEST_F(InPlace, TheCheckerCatchesAnAliasThatIsNotDeclared) {
  compile({stored(-stored(x))});
  output_of(1).may_overwrite.clear();
  expect_fault("has not declared as an alias");
}

TEST_F(InPlace, TheCheckerCatchesAShiftedAlias) {
  compile({stored(-stored(x))});
  result_of(1).offset += 64;
  plan.arena_bytes += 64;
  expect_fault("not element for element");
}

TEST_F(InPlace, TheCheckerCatchesAnAliasOfAValueThatIsReadLater) {
  const Value y = stored(x);
  compile({stored(-y) + y});
  const int negate = step_named("negate");
  ASSERT_THAT(output_of(negate).may_overwrite, testing::SizeIs(1));
  ASSERT_NE(result_of(negate).offset, result_of(0).offset);
  result_of(negate).offset = result_of(0).offset;
  expect_fault("already overwritten");
}

TEST_F(InPlace, TheCheckerCatchesAnAliasThatIsAlsoReadInAnotherOrder) {
  const Value y = stored(x);
  compile({stored(y + slice(y, 1, 15, 16, -1))});
  ASSERT_NE(result_of(1).offset, result_of(0).offset);
  result_of(1).offset = result_of(0).offset;
  expect_fault("has not declared as an alias");
  output_of(1).may_overwrite = {0, 1};
  expect_fault("not element for element");
}

TEST_F(InPlace, TheCheckerCatchesAnAliasThatAnotherLaneStillReads) {
  const Value y = stored(x);
  compile({stored(stored(stored(y))), stored(stored(-y))}, cuda::kCostModel);
  const int negate = step_named("negate");
  ASSERT_NE(plan.steps[negate].lane, plan.steps[1].lane);
  ASSERT_NE(result_of(negate).offset, result_of(0).offset);
  result_of(negate).offset = result_of(0).offset;
  expect_fault("does not wait for it");
}

/// Three steps each write a third of the columns of one buffer, and a fourth reads all.
class Slices : public Planned {
 protected:
  void compile_slices(const plan::CostModel& costs = {}) {
    compile({stored(ir::concat({-x, x * 2, relu(x)}, 1))}, costs);
    ASSERT_EQ(program.steps.size(), 4);
  }
};

TEST_F(Slices, TakeOneBuffer) {
  compile_slices();
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * kRows * 48);
}

TEST_F(Slices, TheCheckerCatchesSlicesThatOverlap) {
  compile_slices();
  --sizes_of(1).outputs[0].offset;
  expect_fault("written twice");
}

TEST_F(Slices, TheCheckerCatchesAGap) {
  compile_slices();
  --sizes_of(1).outputs[0].shape.back();
  expect_fault("not yet written");
}

TEST_F(Slices, TheCheckerCatchesAWrongStride) {
  compile_slices();
  sizes_of(0).outputs[0].strides.front() = 47;
  expect_fault("no slice");
  sizes_of(0).outputs[0].strides.front() = 8;
  expect_fault("written twice");
  sizes_of(0).outputs[0].strides.front() = 96;
  expect_fault("writes outside its buffer");
}

TEST_F(Slices, TheCheckerCatchesAnOutputLeftPartlyUnwritten) {
  compile({ir::concat({-x, x * 2}, 1)});
  plan.steps.pop_back();
  expect_fault("all of each output");
}

TEST_F(Slices, TheirWritersRunSideBySideAndTheReaderWaitsForEach) {
  compile_slices(cuda::kCostModel);
  ASSERT_EQ(plan.lanes, 3);
  const std::vector<int> waits = plan.steps.back().waits;
  ASSERT_EQ(waits.size(), 2);
  for (const int kept : waits) {
    plan.steps.back().waits = {kept};
    expect_fault("does not wait for it");
  }
}

TEST_F(Slices, TheCheckerCatchesEitherOutputOfOneStepAstray) {
  compile({ir::concat({x, -x, x}, 1)});
  std::vector<ir::ConcreteLayout>& outputs = sizes_of(step_named("concat")).outputs;
  ASSERT_EQ(outputs.size(), 2);
  for (ir::ConcreteLayout& output : outputs) {
    const int64_t offset = std::exchange(output.offset, 16);
    expect_fault("written twice");
    output.offset = offset;
  }
}

TEST_F(Planned, ManyValuesThatAreAliveAtOnceAreStillPackedTightly) {
  constexpr int kCount = 500;
  Values kept{x};
  for (int i = 0; i < kCount; ++i) kept.push_back(stored(kept.back()));
  Value sum = kept.back();
  for (int i = 1; i < kCount; ++i) sum = stored(sum * kept[i]);
  compile({sum});
  EXPECT_EQ(plan.arena_bytes, sizeof(float) * kRows * 16 * kCount);
}

}  // namespace
}  // namespace headrace::test

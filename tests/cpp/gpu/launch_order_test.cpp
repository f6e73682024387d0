#include "gpu/launch_order.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace headrace::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

struct StepSketch {
  int lane = 0;
  int launches = 1;
  std::vector<int> waits = {};
  double microseconds = 0;
};

plan::Plan plan_of(const std::vector<StepSketch>& steps) {
  plan::Plan plan;
  plan.lanes = plan::kMostLanes;
  plan.kinds = std::make_shared<std::vector<plan::StepSizes>>(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    plan::StepSizes& sizes = (*plan.kinds)[i];
    sizes.microseconds = steps[i].microseconds;
    plan.steps.push_back({i, i, sizes.operands, sizes.outputs, sizes.core_shape,
                          sizes.prologue_shape, sizes.epilogue_shape, steps[i].lane,
                          steps[i].waits});
  }
  return plan;
}

std::vector<gpu::LaunchPosition> positions_of(const std::vector<StepSketch>& steps) {
  const plan::Plan plan = plan_of(steps);
  gpu::LaunchOrder order(plan);
  std::vector<gpu::LaunchPosition> positions;
  for (const StepSketch& step : steps) {
    order.begin_step();
    for (int i = 0; i < step.launches; ++i) positions.push_back(order.add_launch());
  }
  return positions;
}

std::vector<size_t> slices_of(const std::vector<StepSketch>& steps) {
  gpu::Sequence sequence;
  sequence.positions = positions_of(steps);
  return cut_into_slices(plan_of(steps), sequence);
}

auto is_at(int step, int previous, const std::vector<int>& waits = {}) {
  return FieldsAre(step, previous, waits);
}

TEST(GpuLaunchOrder, EachLaunchFollowsTheLastOfItsLane) {
  EXPECT_THAT(positions_of({{.launches = 2}, {.lane = 1}, {.lane = 0}}),
              ElementsAre(is_at(0, -1), is_at(0, 0), is_at(1, -1), is_at(2, 1)));
}

TEST(GpuLaunchOrder, AStepsFirstLaunchWaitsForTheOthersLast) {
  EXPECT_THAT(positions_of({{.launches = 2}, {.lane = 1, .launches = 2, .waits = {0}}}),
              ElementsAre(is_at(0, -1), is_at(0, 0), is_at(1, -1, {1}), is_at(1, 2)));
}

TEST(GpuLaunchOrder, AStepThatLaunchesNothingPassesItsWaitsOn) {
  const std::vector<StepSketch> steps{{.lane = 0},
                                      {.lane = 1, .launches = 0, .waits = {0}},
                                      {.lane = 2, .waits = {1}},
                                      {.lane = 1}};
  EXPECT_THAT(positions_of(steps), ElementsAre(is_at(0, -1), is_at(2, -1, {0}), is_at(3, -1, {0})));
}

TEST(GpuLaunchOrder, OnlyLongSequencesAreSlicedAndOnlyBetweenSteps) {
  const StepSketch half_slice{.launches = 2, .microseconds = 1000};
  EXPECT_THAT(slices_of(std::vector(8, half_slice)), IsEmpty());
  EXPECT_THAT(slices_of(std::vector(9, half_slice)), ElementsAre(4, 8, 12, 16, 18));
}

TEST(GpuLaunchOrder, StepTimesAddUpAlthoughKernelsStartEarly) {
  gpu::Sequence sequence;
  sequence.positions = positions_of({{.launches = 1}, {.launches = 2}});
  sequence.step_count = 2;
  const std::vector<gpu::LaunchTime> nanoseconds{{1000, 4000}, {2000, 6000}, {5000, 9000}};
  EXPECT_THAT(sequence.step_times(nanoseconds), ElementsAre(FieldsAre(0, 3), FieldsAre(3, 5)));
}

}  // namespace
}  // namespace headrace::test

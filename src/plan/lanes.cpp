#include "plan/lanes.h"

#include <algorithm>
#include <memory_resource>

namespace headrace::plan {
namespace {

constexpr double kLeastGain = 0.1;   // As a share of the time on one lane.
constexpr size_t kMostSteps = 2000;  // Placing buffers across lanes takes quadratic time.

struct LaneTime {
  int lane = 0;
  double end = 0;
};

/// For each step, the earlier ones that wrote to a buffer which it reads.
using Sources = std::pmr::vector<std::pmr::vector<int>>;

Sources find_sources(const ir::Program& program, const Plan& plan,
                     std::pmr::memory_resource* memory) {
  Sources writers(program.buffers.size(), memory);
  Sources sources(plan.steps.size(), memory);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const ir::Step& step = program.steps[plan.steps[i].step];
    for (const ir::Operand& operand : step.operands) {
      if (operand.buffer == ir::Operand::kAddresses) continue;
      // The latest first, since a wait for that one often covers the others.
      const auto& of_operand = writers[operand.buffer];
      sources[i].insert(sources[i].end(), of_operand.rbegin(), of_operand.rend());
    }
    for (const ir::Output& output : step.outputs) {
      auto& of_output = writers[output.buffer];
      if (of_output.empty() || of_output.back() != i) of_output.push_back(i);
    }
  }
  return sources;
}

/// Each step in turn goes where it can start soonest. Empty unless that gains enough.
std::vector<LaneTime> schedule(const Plan& plan, const Sources& sources, const CostModel& costs) {
  const int lanes = costs.lanes;
  std::vector<LaneTime> slots;
  std::vector<double> free_at(lanes);
  double in_series = 0;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const auto start_on = [&](int lane) {
      double start = free_at[lane];
      for (const int source : sources[i]) {
        const LaneTime& slot = slots[source];
        start = std::max(start, slot.end + (slot.lane == lane ? 0 : costs.crossing_microseconds));
      }
      return start;
    };
    const double work = plan.microseconds(i);
    in_series += costs.launch_microseconds + work;
    int best = 0;
    for (int lane = 1; lane < lanes && work < costs.saturating_microseconds; ++lane) {
      if (start_on(lane) < start_on(best)) best = lane;
    }
    const double end = start_on(best) + costs.launch_microseconds + work;
    // Launches overlap freely, but the lanes share the device's arithmetic and bandwidth.
    for (double& time : free_at) time += work;
    free_at[best] = end;
    slots.push_back({best, end});
  }
  if (std::ranges::max(free_at) >= (1 - kLeastGain) * in_series) slots.clear();
  return slots;
}

}  // namespace

std::vector<VectorClock> assign_lanes(const ir::Program& program, Plan& plan,
                                      const CostModel& costs) {
  const int lanes = costs.lanes;
  if (lanes == 1 || plan.steps.size() > kMostSteps) return {};
  std::pmr::monotonic_buffer_resource memory;
  const Sources sources = find_sources(program, plan, &memory);
  const std::vector<LaneTime> slots = schedule(plan, sources, costs);

  std::vector<VectorClock> clocks;

  std::vector<VectorClock> lane_clocks(lanes, kNoSteps);
  for (int i = 0; i < std::ssize(slots); ++i) {
    PlannedStep& planned = plan.steps[i];
    planned.lane = slots[i].lane;
    plan.lanes = std::max(plan.lanes, planned.lane + 1);
    VectorClock& clock = lane_clocks[planned.lane];
    for (const int source : sources[i]) {
      if (clock[slots[source].lane] >= source) continue;
      planned.waits.push_back(source);
      for (int lane = 0; lane < lanes; ++lane)
        clock[lane] = std::max(clock[lane], clocks[source][lane]);
      clock[slots[source].lane] = source;
    }
    clocks.push_back(clock);
    clock[planned.lane] = i;
  }
  return clocks;
}

}  // namespace headrace::plan

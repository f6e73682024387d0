#include "gpu/launch_order.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plan/cost.h"

namespace headrace::gpu {

void LaunchOrder::begin_step() {
  if (step_ >= 0) after_.push_back(next_on_lane());
  ++step_;
  LaunchPosition& next = next_on_lane();
  const auto follow = [&](int launch) {
    if (launch >= 0 && launch != next.previous && std::ranges::count(next.waits, launch) == 0)
      next.waits.push_back(launch);
  };
  for (const int step : plan_.steps[step_].waits) {
    follow(after_[step].previous);
    std::ranges::for_each(after_[step].waits, follow);  // Left over if the step launched nothing.
  }
}

LaunchPosition LaunchOrder::add_launch() {
  LaunchPosition position = std::exchange(next_on_lane(), {.previous = launch_count_, .waits = {}});
  position.step = step_;
  ++launch_count_;
  return position;
}

Key key_of_kernels(const Sequence& sequence) {
  std::vector<intptr_t> words;
  words.reserve(2 * sequence.launches.size());
  for (size_t i = 0; i < sequence.launches.size(); ++i) {
    const LaunchPosition& position = sequence.positions[i];
    words.push_back(reinterpret_cast<intptr_t>(sequence.launches[i].kernel->code.get()));
    words.push_back(position.previous);
    words.insert(words.end(), position.waits.begin(), position.waits.end());
  }
  return digest({reinterpret_cast<const char*>(words.data()), std::span(words).size_bytes()});
}

// The host takes about 3 us for a launch, and a kernel 2 us more than its arithmetic. Reading
// weights does not count: that is a decoder's work, and few of its launches change from call to
// call.
bool hides_launches(const ir::Program& program, const plan::Plan& plan, const Sequence& sequence,
                    const plan::CostModel& costs) {
  constexpr double kLeastMicrosecondsPerLaunch = 1.2;
  std::vector<std::optional<double>> by_kind(plan.kinds->size());
  plan::Cost arithmetic;
  for (const plan::PlannedStep& planned : plan.steps) {
    std::optional<double>& flops = by_kind[planned.kind];
    if (!flops) flops = cost_of(program, plan, planned).flops;
    arithmetic.flops += *flops;
  }
  const auto launches = static_cast<double>(sequence.launches.size());
  return plan.lanes == 1 &&
         costs.microseconds(arithmetic) >= kLeastMicrosecondsPerLaunch * launches;
}

std::vector<size_t> cut_into_slices(const plan::Plan& plan, const Sequence& sequence) {
  constexpr double kSliceMicroseconds = 2000;
  constexpr size_t kFewestSlices = 5;
  std::vector<size_t> ends;
  double microseconds = 0;
  for (size_t i = 0; i < sequence.positions.size(); ++i) {
    const bool is_last = i + 1 == sequence.positions.size();
    const int step = sequence.positions[i].step;
    if (!is_last && sequence.positions[i + 1].step == step) continue;
    microseconds += plan.microseconds(step);
    if (!is_last && microseconds < kSliceMicroseconds) continue;
    ends.push_back(i + 1);
    microseconds = 0;
  }
  if (ends.size() < kFewestSlices) ends.clear();
  return ends;
}

}  // namespace headrace::gpu

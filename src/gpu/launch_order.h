// From the order of a Plan's steps to that of their launches, of which a step has any number.
#pragma once

#include <vector>

#include "gpu/sequence.h"

namespace headrace::gpu {

class LaunchOrder {
 public:
  explicit LaunchOrder(const plan::Plan& plan) : plan_(plan), lanes_(plan.lanes) {}

  /// To be called for each of the Plan's steps in turn.
  void begin_step();
  LaunchPosition add_launch();

 private:
  LaunchPosition& next_on_lane() { return lanes_[plan_.steps[step_].lane]; }

  const plan::Plan& plan_;
  int step_ = -1;
  int launch_count_ = 0;
  std::vector<LaunchPosition> lanes_;  ///< What the next launch of each must follow.
  std::vector<LaunchPosition> after_;  ///< The same, as it was at the end of each step.
};

/// As `Sequence::kernels`.
Key key_of_kernels(const Sequence& sequence);

/// As `Sequence::hides_launches`.
bool hides_launches(const ir::Program& program, const plan::Plan& plan, const Sequence& sequence,
                    const plan::CostModel& costs);

/// As `Sequence::slice_ends`.
std::vector<size_t> cut_into_slices(const plan::Plan& plan, const Sequence& sequence);

}  // namespace headrace::gpu

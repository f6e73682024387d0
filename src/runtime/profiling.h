#pragma once

#include <span>
#include <vector>

#include "headrace/profile.h"
#include "plan/backend.h"

namespace headrace::runtime {

/// In microseconds.
double profile_clock();

/// Describes the steps of a Plan that has just ended.
void record_steps(const ir::Program& program, const plan::Plan& plan,
                  std::span<const plan::StepTime> times, std::vector<Profile::Step>& steps);

}  // namespace headrace::runtime

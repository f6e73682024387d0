#pragma once

#include <algorithm>
#include <vector>

#include "headrace/profile.h"

namespace headrace::cli {

/// Steps that do the same work on the same shape, as those of a network's layers do.
struct StepKind {
  Profile::Step first;
  int count = 0;            ///< In all the calls.
  double microseconds = 0;  ///< Likewise.

  double flops_per_second() const { return per_second(first.flops); }
  double bytes_per_second() const { return per_second(first.bytes); }

 private:
  double per_second(double amount) const {
    return amount * count / std::max(microseconds, 1e-3) * 1e6;
  }
};

/// The costliest first.
std::vector<StepKind> kinds_of(const std::vector<Profile::Call>& calls);

double total_microseconds(const std::vector<StepKind>& kinds);

}  // namespace headrace::cli

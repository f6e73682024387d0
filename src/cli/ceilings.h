#pragma once

#include <map>
#include <vector>

#include "headrace/session.h"
#include "step_kinds.h"

namespace headrace::cli {

/// The rates that a device reaches on work that suits it best.
struct Ceilings {
  double bytes_per_second = 0;               ///< In one pass over more than its caches hold.
  std::map<DType, double> flops_per_second;  ///< In a large matmul of each type.
};

/// Times small models of its own, for the types that `kinds` multiply. `options` name the device.
Ceilings measure_ceilings(const SessionOptions& options, const std::vector<StepKind>& kinds);

}  // namespace headrace::cli

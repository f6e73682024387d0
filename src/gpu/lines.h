#pragma once

#include <span>

#include "base/memory.h"
#include "plan/plan.h"

namespace headrace::gpu {

/// The lines along one axis of a step's dense operand.
struct Lines {
  const ir::Operand& operand;
  int axis;

  const Dim& length() const { return operand.layout.shape[axis]; }
  Dim inner() const { return product(std::span(operand.layout.shape).subspan(axis + 1)); }
  Dim count() const { return product(std::span(operand.layout.shape).first(axis)) * inner(); }

  /// A length for parts of a line, of which there are then just enough to fill a GPU.
  Dim part_length() const {
    constexpr int64_t kBlocks = 1024, kUnit = 2048;
    const Dim most_parts = max(floor_div(kBlocks, max(count(), 1)), 1);
    return max(ceil_div(length(), most_parts * kUnit), 1) * kUnit;
  }

  /// The same sizes for one call.
  struct Sizes {
    int64_t count;
    int64_t length;
    int64_t inner;
  };
  Sizes sizes(const plan::PlannedStep& planned) const {
    const std::span<const int64_t> shape = planned.operands[0].shape;
    const int64_t inner = count_elements(shape.subspan(axis + 1));
    return {count_elements(shape.first(axis)) * inner, shape[axis], inner};
  }
};

}  // namespace headrace::gpu

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "ir/program.h"
#include "plan/cost_model.h"

namespace headrace::plan {

/// Scratch buffers start on multiples of this.
inline constexpr size_t kArenaAlignment = 256;

inline constexpr int kMostLanes = 4;

/// One call's sizes for all steps of a kind, which differ only in buffers and scalar weights.
struct StepSizes {
  std::vector<ir::ConcreteLayout> operands;  ///< One for each of the step's.
  std::vector<ir::ConcreteLayout> outputs;   ///< Likewise.
  std::vector<int64_t> core_shape;
  std::vector<int64_t> prologue_shape;
  std::vector<int64_t> epilogue_shape;
  double microseconds = 0;  ///< As the `CostModel` estimates it.
};

/// A step of the Program with the sizes of its kind.
struct PlannedStep {
  int step;  ///< Its index in the Program.
  int kind;
  const std::vector<ir::ConcreteLayout>& operands;
  const std::vector<ir::ConcreteLayout>& outputs;
  const std::vector<int64_t>& core_shape;
  const std::vector<int64_t>& prologue_shape;
  const std::vector<int64_t>& epilogue_shape;
  /// It starts after the earlier steps of its lane, and after those of the Plan that `waits` lists.
  int lane = 0;
  std::vector<int> waits = {};
};

struct BufferPlacement {
  size_t offset = 0;  ///< In the arena, for a scratch buffer.
  size_t bytes = 0;
};

/// A Program for one set of sizes. It is plain data, and making one is only arithmetic.
struct Plan {
  std::vector<int64_t> symbols;
  std::shared_ptr<std::vector<StepSizes>> kinds;  ///< Shared with copies, whose steps refer to it.
  std::vector<PlannedStep> steps;                 ///< In order, without those that write nothing.
  std::vector<BufferPlacement> buffers;           ///< One for each of the Program's.
  size_t arena_bytes = 0;
  int lanes = 1;  ///< Running the steps one after another is right whatever their lanes.

  double microseconds(int step) const { return (*kinds)[steps[step].kind].microseconds; }
};

/// For one Plan. A `Planner` is quicker at many.
Plan make_plan(const ir::Program& program, SymbolValues symbols, const CostModel& costs = {});

/// Throws an internal error unless it can prove all of this:
///
/// - A step stays within its buffers, and reads only bytes that hold what it expects: written by an
///   earlier step, and overwritten by none since.
/// - Each element of a buffer is written at most once, and each of the Program's outputs wholly.
/// - A step writes over what it reads only as it has declared, and then element for element.
/// - Any two steps that touch the same bytes are ordered, unless both only read.
void check_plan(const ir::Program& program, const Plan& plan);

}  // namespace headrace::plan

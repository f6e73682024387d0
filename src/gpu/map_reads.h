// Whether a map reads across its rows, as a transpose does.
#pragma once

#include <optional>

#include "plan/plan.h"

namespace headrace::gpu {

/// Counts the operands that are dense along the columns, and those that are along another axis.
struct MapReads {
  int along = 0;
  int across = 0;
  int dense_axis = 0;  ///< Of one of the latter.
};

/// None unless there is such an operand.
std::optional<MapReads> reads_across(const ir::Step& map, const plan::PlannedStep& planned);

/// Whether the map is large enough for tiles of that axis by the columns.
bool repays_transposing(const plan::PlannedStep& planned, int dense_axis);

}  // namespace headrace::gpu

#pragma once

#include <vector>

#include "lower/importer.h"
#include "lower/lower.h"

namespace headrace::lower {

/// One round over the nodes of the segment from `start` on. Each guard that it leaves is noted in
/// `guard_places`, which the rounds share, as they do `inputs`.
Segment interpret(const Lowering& model, const Frontier& start, const Advice& advice,
                  Importer& inputs, std::vector<int>& guard_places);

}  // namespace headrace::lower

#pragma once

#include <memory>

#include "lower/lower.h"

namespace headrace::lower {

/// One pass over the tasks of the segment from `start` on, in terms of `symbols`.
Segment interpret(const Lowering& model, const Frontier& start, std::shared_ptr<Symbols> symbols);

}  // namespace headrace::lower

#pragma once

#include <memory>

#include "ops/lower.h"

namespace headrace::ops {

/// One pass over the tasks of the segment from `start` on, in terms of `symbols`.
Segment interpret(const Lowering& model, const Frontier& start, std::shared_ptr<Symbols> symbols);

}  // namespace headrace::ops

// The walk over a model's segments.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/call.h"
#include "runtime/code_cache.h"

namespace headrace::runtime {

/// Returns the model's outputs, wherever they lie; none shares memory with an input or a weight.
Tensors execute(CodeCache& code, ProgramCache& entry, Tensors inputs, std::vector<int64_t> symbols,
                Call& call);

}  // namespace headrace::runtime

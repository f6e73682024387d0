#pragma once

#include <vector>

#include "ir/program.h"

namespace headrace::plan {

/// For each output slot, the input slot whose memory it may have if they are of one size; else -1.
/// One step writes all of such an output, and nothing else reads the input. A caller can thus bind
/// one buffer as both past and present of a KV cache.
std::vector<int> find_shared_bindings(const ir::Program& program);

}  // namespace headrace::plan

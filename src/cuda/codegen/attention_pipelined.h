#pragma once

#include <memory>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// `general`, with variants for much work on Hopper, if the step suits them.
std::unique_ptr<Generator> with_pipelined_attention(const ir::Step& step,
                                                    const GeneratorOptions& options,
                                                    std::unique_ptr<Generator> general);

}  // namespace headrace::cuda

#pragma once

#include <memory>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// `general`, with variants for a decoder's few queries that read each key head once, if the step
/// suits them.
std::unique_ptr<Generator> with_grouped_decode(const ir::Step& step,
                                               const GeneratorOptions& options,
                                               std::unique_ptr<Generator> general);

}  // namespace headrace::cuda

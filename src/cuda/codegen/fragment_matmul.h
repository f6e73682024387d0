#pragma once

#include <memory>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// For a step that `suits_weight_fragments`. `tiled` serves the sizes that no other variant does.
std::unique_ptr<Generator> fragment_matmul_generator(const ir::Step& step,
                                                     const GeneratorOptions& options,
                                                     std::unique_ptr<Generator> tiled);

}  // namespace headrace::cuda

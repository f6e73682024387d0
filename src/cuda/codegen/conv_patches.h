#pragma once

#include <memory>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// `general`, with the variants of kernels/conv_patches.cuh added if the step suits them.
std::unique_ptr<Generator> with_patches(const ir::Step& step, const GeneratorOptions& options,
                                        std::unique_ptr<Generator> general);

}  // namespace headrace::cuda

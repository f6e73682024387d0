// Products with weights that stay packed; see kernels/matmul_blocks.cuh.
#pragma once

#include <memory>
#include <string>

#include "cuda/codegen/generator.h"
#include "gpu/source.h"

namespace headrace::cuda {

/// Defines the weights of a `BlockMatMul`, and returns an expression that makes them.
std::string define_block_weights(KernelSource& source, const ir::Step& step);

/// `tiled`, with variants for a few rows added if the step suits them.
std::unique_ptr<Generator> with_few_rows_of_blocks(const ir::Step& step,
                                                   std::unique_ptr<Generator> tiled);

/// A kernel that writes the weights to the workspace, as `[lines][pitch]` in feeding order.
Recipe unpacking(const ir::Step& step, int64_t lines, int64_t pitch, bool wide_index);

}  // namespace headrace::cuda

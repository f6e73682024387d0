// Matmuls with block-quantized weights; see kernels/matmul_block_quantized.cuh.
#pragma once

#include <memory>
#include <string>

#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"

namespace headrace::cuda {

/// Defines the weights of a `BlockMatMul`, and returns an expression that makes them.
std::string define_block_quantized_weights(KernelSource& source, const ir::Step& step);

/// `tiled`, with GEMV variants added if the step suits them.
std::unique_ptr<Generator> with_block_quantized_gemv(const ir::Step& step,
                                                     std::unique_ptr<Generator> tiled);

/// A kernel that dequantizes the weights into the workspace, as `[lines][pitch]` in feeding order.
Recipe dequantize_weights(const ir::Step& step, int64_t lines, int64_t pitch, bool wide_index);

}  // namespace headrace::cuda

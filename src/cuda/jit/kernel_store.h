#pragma once

#include "cuda/driver/gpu.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "gpu/kernel.h"

namespace headrace::cuda {

/// The recipe's `CUfunction`, from this process, the disk cache or the compiler.
gpu::CodeHandle load_kernel(const Gpu& gpu, const gpu::Recipe& recipe, CodeTarget target,
                            const std::optional<std::filesystem::path>& cache_folder);

}  // namespace headrace::cuda

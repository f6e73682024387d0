#pragma once

#include "cuda/driver/gpu.h"
#include "cuda/jit/nvrtc_compiler.h"

namespace headrace::cuda {

/// The recipe's kernel, from this process, the disk cache or the compiler. Kernels stay loaded:
/// they are small, models share them, and unloading one waits for the whole GPU.
CUfunction load_kernel(const Gpu& gpu, const gpu::Recipe& recipe, CodeTarget target,
                       const std::optional<std::filesystem::path>& cache_folder);

}  // namespace headrace::cuda

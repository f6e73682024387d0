#pragma once

#include <memory>

#include "cuda/driver/gpu.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "gpu/kernel_store.h"

namespace headrace::cuda {

/// Compiles with NVRTC. What it loads is a `CUfunction`.
std::shared_ptr<const gpu::KernelCompiler> make_module_compiler(const Gpu& gpu, CodeTarget target);

}  // namespace headrace::cuda

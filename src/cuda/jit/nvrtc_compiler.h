// NVRTC, opened when first needed. It needs no GPU.
#pragma once

#include <string>

#include "base/key.h"
#include "gpu/kernel_header.h"
#include "gpu/recipe.h"
#include "headrace/system.h"

namespace headrace::cuda {

struct CodeTarget {
  int compute_capability = 0;
  /// PTX instead of machine code, which a newer GPU can run too.
  bool portable = false;
};

/// Throws if no NVRTC is found that suits the driver.
SystemInfo::Library describe_nvrtc();

/// Machine code if NVRTC knows the GPU, and otherwise PTX for the nearest earlier one that it does.
CodeTarget code_target_for(int compute_capability);

/// As `KernelCompiler::start`.
void start_nvrtc(CodeTarget target);

std::string compile_kernel(const gpu::Recipe& recipe, CodeTarget target);

/// Covers all that the result of `compile_kernel` depends on.
Key key_of_kernel(const gpu::Recipe& recipe, CodeTarget target);

gpu::KernelHeaders kernel_headers();

}  // namespace headrace::cuda

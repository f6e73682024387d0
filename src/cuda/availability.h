// Whether this machine has what the back end needs: a driver, a GPU and an NVRTC that suit each
// other.
#pragma once

#include "cuda/driver/gpu.h"
#include "headrace/system.h"

namespace headrace::cuda {

/// Throws what is missing.
Gpu& usable_gpu(int index);

/// Fills in the GPUs and libraries found, or why CUDA cannot be used.
void describe_system(SystemInfo& info);

/// Says why on standard error, once in a process. A machine with no GPU gets no warning.
void warn_of_unusable_gpu(const SystemInfo& info);

}  // namespace headrace::cuda

// Whether this machine has what the back end needs: a driver, a GPU and an NVRTC that suit each
// other.
#pragma once

#include <string>

#include "cuda/driver/gpu.h"
#include "headrace/system.h"

namespace headrace::cuda {

/// Throws what is missing.
Gpu& usable_gpu(int index);

/// Fills in the GPUs and libraries found, or why CUDA cannot be used.
void describe_system(SystemInfo& info);

/// As `SystemInfo::cuda_problem`.
std::string find_problem();

/// False for a machine or container with no NVIDIA GPU, as opposed to one that it cannot use.
bool is_meant_to_have_gpu();

}  // namespace headrace::cuda

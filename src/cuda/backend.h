// All that the rest of headrace sees of CUDA. A build without CUDA's headers has absent.cpp alone.
#pragma once

#include <memory>
#include <vector>

#include "headrace/system.h"
#include "plan/backend.h"

namespace headrace::cuda {

std::unique_ptr<plan::Backend> make_backend(int device, bool use_tf32);

/// Uninitialised device memory.
Tensor allocate(int device, DType dtype, std::vector<int64_t> shape);

/// Copies between tensors of one size, at least one of them on a GPU, and waits.
void copy(const Tensor& source, const Tensor& target);

/// Fills in the GPUs and libraries found, or why CUDA cannot be used.
void describe(SystemInfo& info);

}  // namespace headrace::cuda

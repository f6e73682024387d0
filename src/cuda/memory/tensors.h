// Tensors that belong to no model, as `plan::Platform` offers them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/driver/gpu.h"

namespace headrace::cuda {

Tensor allocate_pinned_tensor(const Gpu& gpu, DType dtype, std::vector<int64_t> shape);
Tensor open_shared_tensor(int device, std::span<const std::byte> handle, size_t bytes);

/// At least one of the two is on a GPU. Waits.
void copy_tensor(const Tensor& source, const Tensor& target);

}  // namespace headrace::cuda

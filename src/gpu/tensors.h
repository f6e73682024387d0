#pragma once

#include <cstdint>
#include <vector>

#include "gpu/accelerator.h"

namespace headrace::gpu {

/// A tensor that belongs to no model. The memory of a few dropped ones is kept for reuse.
Tensor allocate_tensor(const Accelerator& gpu, DType dtype, std::vector<int64_t> shape);

}  // namespace headrace::gpu

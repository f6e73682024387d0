// Memory straight from the system. Unlike the heap's, it is sure to go back when it is dropped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "headrace/tensor.h"

namespace headrace {

inline constexpr size_t kHugePage = size_t{2} << 20;

/// In huge pages as far as it fills them. Only pages that are touched take memory.
std::shared_ptr<void> allocate_pages(size_t bytes);

/// An uninitialised tensor of a plain type, which has pages of its own unless it is small.
Tensor tensor_in_pages(DType dtype, std::vector<int64_t> shape);

}  // namespace headrace

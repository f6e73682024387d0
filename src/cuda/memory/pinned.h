#pragma once

#include <cstddef>
#include <memory>

#include "cuda/driver/gpu.h"

namespace headrace::cuda {

/// The largest block that is kept for reuse.
inline constexpr size_t kMostPooledBytes = size_t{64} << 20;

/// Host memory that every GPU can read and write. Dropped blocks are kept for the whole process, up
/// to a limit, since pinning takes milliseconds and unpinning waits for the whole GPU.
std::shared_ptr<void> allocate_pinned(const Gpu& gpu, size_t bytes);

}  // namespace headrace::cuda

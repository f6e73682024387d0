// All that the rest of headrace sees of CUDA. A build without CUDA's headers has absent.cpp alone.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "headrace/system.h"
#include "plan/backend.h"

namespace headrace::cuda {

std::unique_ptr<plan::Backend> make_backend(int device, const SessionOptions& options);

// As their namesakes in headrace/system.h.
Tensor allocate(int device, DType dtype, std::vector<int64_t> shape);
Tensor allocate_pinned(int device, DType dtype, std::vector<int64_t> shape);
Tensor open_shared_memory(int device, std::span<const std::byte> handle, size_t bytes);

void synchronize(int device, std::optional<Stream> stream);

/// Copies between tensors of one size, at least one of them on a GPU, and waits.
void copy(const Tensor& source, const Tensor& target);

/// Throws unless another thread can enqueue on `stream`.
void require_usable_elsewhere(int device, Stream stream);

/// Throws why the device can run nothing.
void check_health(int device);

/// Fills in the GPUs and libraries found, or why CUDA cannot be used.
void describe(SystemInfo& info);

/// Names a span of this thread's time for NVIDIA's profilers, if one is attached.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace headrace::cuda

#pragma once

#include <cstddef>
#include <memory>

#include "gpu/heap.h"

namespace headrace::gpu {

/// Scratch memory that follows the need: it grows at once, and shrinks after a while.
class Arena {
 public:
  explicit Arena(Heap::Use use) : use_(use) {}

  /// At least `bytes`. What an earlier call returned is lost, unless its `memory` is kept.
  Address reserve(size_t bytes, Heap& heap);
  const std::shared_ptr<void>& memory() const { return memory_; }
  void release() { *this = Arena(use_); }

 private:
  Heap::Use use_;
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
  int sparse_runs_ = 0;           ///< In a row, that needed less than half.
  size_t most_sparse_bytes_ = 0;  ///< That any of those runs needed.
};

}  // namespace headrace::gpu

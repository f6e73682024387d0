// What a kernel has to work with while it runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "plan/cancellation.h"

namespace headrace::cpu {

/// Memory that grows to the most that is asked of it, so that a warm call allocates nothing.
class ScratchBuffer {
 public:
  /// Uninitialised; what an earlier call returned is lost.
  template <class T = float>
  T* get(int64_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > bytes_ || !memory_) {
      *this = {};  // First, so that the two are never held together.
      // With room to spare, since a decoder's sizes grow with every call.
      memory_ = allocate_host(bytes + bytes / 16);
      bytes_ = bytes + bytes / 16;
    }
    return static_cast<T*>(memory_.get());
  }

  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
};

/// One thread's scratch memory, by what it usually holds.
struct Workspace {
  ScratchBuffer left;
  ScratchBuffer right;
  ScratchBuffer partial;
  ScratchBuffer sums;
  ScratchBuffer registers;

  size_t bytes() const {
    return left.bytes() + right.bytes() + partial.bytes() + sums.bytes() + registers.bytes();
  }
};

struct Frame {
  std::span<void* const> buffers;  ///< The address of each of the Program's.
  ThreadPool& pool;
  std::span<Workspace> workspaces;  ///< One for each thread of the pool.
  Workspace& shared;                ///< For what all the tasks of a step read.
  plan::Cancellation cancellation;

  /// Calls `body(task, workspace)` in parallel.
  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    pool.for_each(count, [&](int64_t task, int thread) {
      if (thread == 0) cancellation.check();
      body(task, workspaces[thread]);
    });
  }
};

}  // namespace headrace::cpu

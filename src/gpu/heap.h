#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "gpu/accelerator.h"
#include "headrace/session.h"

namespace headrace::gpu {

/// Counts the GPU memory of one model, keeps it within a limit, and reuses that of dropped outputs.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  using Use = size_t MemoryUsage::*;

  /// In bytes.
  struct Limits {
    size_t total = 0;               ///< 0: none.
    size_t idle = size_t{1} << 30;  ///< Of dropped outputs, kept for reuse.
  };

  /// Work keeps `memory`, and tensors keep `lease`: once that is dropped, later work on the same
  /// stream may take the memory over.
  struct Loan {
    std::shared_ptr<void> memory;
    std::shared_ptr<void> lease;
  };

  /// `reclaim` frees what its owner can spare, before an allocation is given up.
  Heap(const Accelerator& accelerator, Limits limits, std::function<void()> reclaim = nullptr);

  /// Memory for outputs is public, in the sense of `Accelerator`; the rest is private.
  std::shared_ptr<void> allocate(size_t bytes, Use use);

  /// Memory for an output of work on `stream`.
  Loan lend(size_t bytes, const StreamIdentity& stream);

  bool has_room_for(size_t bytes) const;
  void release_idle();
  MemoryUsage usage() const;

 private:
  struct Ledger;
  struct CountedMemory;
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    StreamIdentity stream;  ///< Where work on it may be pending.
  };

  std::shared_ptr<void> try_allocate(size_t bytes, Use use);
  Block take_idle(size_t bytes, const StreamIdentity& stream);
  void keep(Block block);

  const Accelerator& accelerator_;
  const Limits limits_;
  const std::function<void()> reclaim_;
  const std::shared_ptr<Ledger> ledger_;  ///< Outputs may outlive the heap.
  std::mutex mutex_;
  std::list<Block> idle_;  ///< The latest dropped is first.
  size_t idle_bytes_ = 0;
  size_t lent_bytes_ = 0;
  size_t most_lent_bytes_ = 0;
};

}  // namespace headrace::gpu

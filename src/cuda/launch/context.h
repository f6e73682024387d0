#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/lru_cache.h"
#include "cuda/launch/graph.h"
#include "cuda/launch/work.h"
#include "cuda/memory/heap.h"

namespace headrace::cuda {

/// Scratch memory that follows the need: it grows at once, and shrinks after a while.
class Arena {
 public:
  explicit Arena(Heap::Use use) : use_(use) {}

  /// At least `bytes`. What an earlier call returned is lost, unless its `memory` is kept.
  CUdeviceptr reserve(size_t bytes, Heap& heap);
  const std::shared_ptr<void>& memory() const { return memory_; }
  void release() { *this = Arena(use_); }

 private:
  Heap::Use use_;
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
  int sparse_runs_ = 0;  ///< In a row, that needed less than half.
  size_t most_of_those_ = 0;
};

/// A Plan, or a series of kernels, that has run lately. The count is lost with the graph, so
/// cycling through more Plans than are remembered builds none.
struct Replay {
  int64_t runs = 0;
  std::optional<Graph> graph = std::nullopt;
};

/// What one call at a time works with, and the graphs that refer to it.
struct Context {
  explicit Context(const Gpu& gpu);

  Owned<CUstream> own_stream;
  StreamInfo own_stream_info;
  Owned<CUevent> event;
  Arena arena{&MemoryUsage::arenas};
  Arena workspace{&MemoryUsage::workspaces};
  std::shared_ptr<void> status;
  std::vector<CUdeviceptr> bases;
  /// The bytes that this run, and the one before it, know to be on the GPU.
  std::vector<std::pair<const void*, size_t>> checked, checked_before;
  LruCache<Replay> replays;

  /// Of calls that were not waited for, oldest first; the newest is on the stream `last_stream`.
  std::deque<std::shared_ptr<Work>> pending;
  uint64_t last_stream = 0;
};

/// Lends each concurrent call a context, so that no call waits for another.
class ContextPool {
 public:
  explicit ContextPool(const Gpu& gpu) : gpu_(gpu) {}
  ContextPool(const ContextPool&) = delete;
  ContextPool& operator=(const ContextPool&) = delete;
  /// Waits for the work that is pending.
  ~ContextPool();

  /// One that work on `stream`, or with none on the context's own, can use at once.
  std::shared_ptr<Context> borrow(const std::optional<StreamInfo>& stream);
  void give_back(std::shared_ptr<Context> context);

  /// One for the caller's graph to keep. The calls of one capture on one stream share it.
  std::shared_ptr<Context> give_away(const StreamInfo& stream);

  void drop_idle();

 private:
  using Contexts = std::vector<std::shared_ptr<Context>>;

  Contexts take_finished_or(const std::optional<StreamInfo>& stream, size_t most);

  const Gpu& gpu_;
  std::mutex mutex_;
  Contexts idle_;  ///< The latest used is last.
  StreamInfo last_capture_;
  std::weak_ptr<Context> last_given_;
};

}  // namespace headrace::cuda

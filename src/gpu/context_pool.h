#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "gpu/arena.h"

namespace headrace::gpu {

/// The work of a call that has returned without waiting for it.
class PendingWork : public EnqueuedRun::Completion {
 public:
  /// The two halves of `is_done`. The second runs the deleters of the caller's tensors.
  virtual bool has_ended() const = 0;
  virtual void release_memory() = 0;

  /// As `wait`, but reports nothing.
  virtual void drain() noexcept = 0;
};

/// What one call at a time works with. A back end adds its stream, and what it records for replay.
struct Context : plan::Interface {
  /// Where a call runs that names no stream.
  virtual Stream own_stream() const = 0;

  /// Returns what `allocate` does. The scratch of earlier, larger calls must not starve this one.
  template <class Allocate>
  auto sparing_scratch(const Allocate& allocate) {
    try {
      return allocate();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory) throw;
    }
    arena.release();
    workspace.release();
    return allocate();
  }

  Arena arena{&MemoryUsage::arenas};
  Arena workspace{&MemoryUsage::workspaces};
  SharedMemory status;
  std::vector<Address> bases;  ///< Of the latest run.

  /// Oldest first; the newest is on the stream whose id is `last_stream`.
  std::deque<std::shared_ptr<PendingWork>> pending;
  uint64_t last_stream = 0;
};

/// Lends each concurrent call a context, so that no call waits for another.
class ContextPool {
 public:
  using Factory = std::function<std::shared_ptr<Context>()>;

  explicit ContextPool(Factory make_context) : make_context_(std::move(make_context)) {}
  ContextPool(const ContextPool&) = delete;
  ContextPool& operator=(const ContextPool&) = delete;
  /// Waits for the work that is pending.
  ~ContextPool();

  /// One that work on `stream`, or with none on the context's own, can use at once.
  std::shared_ptr<Context> borrow(const std::optional<StreamIdentity>& stream);
  void give_back(std::shared_ptr<Context> context);

  /// One for the caller's graph to keep. The calls of one capture on one stream share it.
  std::shared_ptr<Context> give_away(const StreamIdentity& stream);

  void drop_idle();

 private:
  using Contexts = std::vector<std::shared_ptr<Context>>;

  Contexts take_ready(const std::optional<StreamIdentity>& stream, size_t most);

  const Factory make_context_;
  std::mutex mutex_;
  Contexts idle_;  ///< The latest used is last.
  StreamIdentity last_capture_;
  std::weak_ptr<Context> last_given_;
};

}  // namespace headrace::gpu

#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/frame.h"
#include "headrace/session.h"

namespace headrace::cpu {

/// The scratch memory of one call at a time.
struct CpuContext {
  ScratchBuffer arena;
  std::vector<void*> buffers;
  std::vector<Workspace> workspaces;
  Workspace shared;
  MemoryUsage counted;  ///< As it was when last given back.
};

/// Lends each concurrent call a context of its own, so that no call waits for another.
class CpuContextPool {
 public:
  std::unique_ptr<CpuContext> borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++count_);  // So that giving one back cannot throw.
      return std::make_unique<CpuContext>();
    }
    std::unique_ptr<CpuContext> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  void give_back(std::unique_ptr<CpuContext> context) {
    MemoryUsage now{.arenas = context->arena.bytes(), .workspaces = context->shared.bytes()};
    for (const Workspace& workspace : context->workspaces) now.workspaces += workspace.bytes();
    const std::scoped_lock lock(mutex_);
    recount(*context, now);
    idle_.push_back(std::move(context));
  }

  void drop_idle() {
    const std::scoped_lock lock(mutex_);
    for (const auto& context : idle_) recount(*context, {});
    count_ -= idle_.size();
    idle_.clear();
  }

  MemoryUsage memory() const {
    const std::scoped_lock lock(mutex_);
    return memory_;
  }

 private:
  void recount(CpuContext& context, const MemoryUsage& now) {
    memory_.arenas += now.arenas - context.counted.arenas;
    memory_.workspaces += now.workspaces - context.counted.workspaces;
    context.counted = now;
  }

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<CpuContext>> idle_;
  size_t count_ = 0;
  MemoryUsage memory_;
};

}  // namespace headrace::cpu

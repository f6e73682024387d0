#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "plan/backend.h"

namespace headrace::runtime {

/// Lends each concurrent call a context of its own, so that no call waits for another.
class ContextPool {
 public:
  using Lease = std::unique_ptr<plan::Context, std::function<void(plan::Context*)>>;

  Lease borrow(plan::Backend& backend) {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      std::unique_ptr<plan::Context> fresh = backend.make_context();
      lock.lock();
      contexts_.push_back(std::move(fresh));
      idle_.reserve(contexts_.size());  // So that giving one back cannot throw.
      idle_.push_back(contexts_.back().get());
    }
    plan::Context* context = idle_.back();
    idle_.pop_back();
    return {context, [this](plan::Context* returned) {
              const std::scoped_lock returning(mutex_);
              idle_.push_back(returned);
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<plan::Context>> contexts_;
  std::vector<plan::Context*> idle_;
};

}  // namespace headrace::runtime

#include "support/task_pool.h"

#include <system_error>
#include <utility>

namespace headrace::server {
namespace {

thread_local TaskPool* pool_of_this_thread = nullptr;

}  // namespace

TaskPool::Pause::Pause() : pool_(pool_of_this_thread) {
  if (pool_ == nullptr) return;
  const std::scoped_lock lock(pool_->mutex_);
  --pool_->running_;
  ++pool_->paused_;
  pool_->changed_.notify_one();
  if (pool_->closing_ || pool_->threads_.size() >= pool_->most_running_ + pool_->paused_) return;
  try {
    pool_->threads_.emplace_back([pool = pool_] { pool->work(); });
  } catch (const std::system_error&) {
    return;  // The other tasks make do with the threads that there are.
  }
}

TaskPool::Pause::~Pause() {
  if (pool_ == nullptr) return;
  const std::scoped_lock lock(pool_->mutex_);
  ++pool_->running_;
  --pool_->paused_;
}

// By delegating, it has the destructor stop the others if a thread cannot start.
TaskPool::TaskPool(int threads) : TaskPool() {
  most_running_ = threads;
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
}

TaskPool::~TaskPool() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void TaskPool::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

std::future<void> TaskPool::start(std::function<void()> task) {
  const auto packaged = std::make_shared<std::packaged_task<void()>>(std::move(task));
  std::future<void> done = packaged->get_future();
  post([packaged] { (*packaged)(); });
  return done;
}

size_t TaskPool::waiting() const {
  const std::scoped_lock lock(mutex_);
  return tasks_.size();
}

void TaskPool::work() {
  pool_of_this_thread = this;
  for (std::unique_lock lock(mutex_);; --running_) {
    changed_.wait(lock,
                  [this] { return closing_ || (!tasks_.empty() && running_ < most_running_); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

}  // namespace headrace::server

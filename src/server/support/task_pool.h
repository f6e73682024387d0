#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace headrace::server {

/// Threads for work that may take long, such as loading a model. Tasks must not throw.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  /// Finishes the tasks that were posted.
  ~TaskPool();

  void post(std::function<void()> task);
  /// This task may throw, which the future then does.
  std::future<void> start(std::function<void()> task);
  size_t waiting() const;

 private:
  TaskPool() = default;

  void work();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace headrace::server

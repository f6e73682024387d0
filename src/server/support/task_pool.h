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
  /// While it exists, the task on this thread only waits, and another may run in its place.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    TaskPool* const pool_;  ///< Null on a thread of no pool.
  };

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
  size_t most_running_ = 0, running_ = 0, paused_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace headrace::server

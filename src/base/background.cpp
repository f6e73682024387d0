#include "base/background.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/os/threads.h"
#include "base/process.h"
#include "base/thread_pool.h"

namespace headrace {
namespace {

class Workers {
 public:
  /// Never destroyed. A forked child has its own, without its parent's tasks.
  static Workers& of_this_process() {
    static std::atomic<Workers*> current = nullptr;
    Workers* workers = current;
    if (workers != nullptr && workers->generation_ == process_generation()) return *workers;
    auto fresh = std::make_unique<Workers>();
    return current.compare_exchange_strong(workers, fresh.get()) ? *fresh.release() : *workers;
  }

  void add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    if (tasks_.size() >= idle_ && threads_ < most_threads_) start_thread();
    tasks_.push_back(std::move(task));
    has_task_.notify_one();
  }

 private:
  void start_thread() {
    try {
      std::thread([this] { serve(); }).detach();
      ++threads_;
    } catch (const std::system_error& error) {
      if (threads_ == 0) fail(ErrorKind::out_of_memory, "cannot start a thread: {}", error.what());
    }
  }

  void serve() {
    os::name_this_thread("headrace-async");
    while (const std::function<void()> task = next_task()) task();
  }

  std::function<void()> next_task() {
    constexpr auto kLongestIdle = std::chrono::seconds(5);
    std::unique_lock lock(mutex_);
    ++idle_;
    const bool found = has_task_.wait_for(lock, kLongestIdle, [this] { return !tasks_.empty(); });
    --idle_;
    if (!found) {
      --threads_;
      return nullptr;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  const uint32_t generation_ = process_generation();
  const int most_threads_ = std::max(8, available_cores());
  std::mutex mutex_;
  std::condition_variable has_task_;
  std::deque<std::function<void()>> tasks_;
  size_t idle_ = 0;
  int threads_ = 0;
};

}  // namespace

void run_in_background(std::function<void()> task) {
  Workers::of_this_process().add(std::move(task));
}

}  // namespace headrace

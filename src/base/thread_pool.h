#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace headrace {

/// The cores that this process may use, going by its affinity and its cgroup's quota.
int available_cores();

/// Threads that help callers with their loops.
///
/// A caller always works on its own loop and waits only for tasks that have begun; if the workers
/// are helping someone else, it works alone. Workers start with the first loop, sleep soon after
/// the last, and start anew in a forked child.
class ThreadPool {
 public:
  /// `threads` counts the caller's.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `body(task, thread)` for each task below `count`. Tasks that run at the same time differ
  /// in `thread`, which is below `threads()`. A thread takes consecutive tasks where it can. If
  /// tasks throw, others may be skipped, and the caller gets one of the exceptions.
  template <class Body>
  void for_each(int64_t count, const Body& body) {
    run({count, &body, [](const void* erased, int64_t task, int thread) {
           (*static_cast<const Body*>(erased))(task, thread);
         }});
  }

 private:
  struct Loop {
    int64_t count;
    const void* body;
    void (*call)(const void* body, int64_t task, int thread);
  };
  class Crew;

  void run(const Loop& loop);
  void abandon_crew_of_parent();

  const int threads_;
  std::atomic<uint32_t> held_in_ = 0;  ///< The generation of the process using the crew, or 0.
  std::unique_ptr<Crew> crew_;
};

}  // namespace headrace

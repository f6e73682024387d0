#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/os/exit.h"
#include "base/os/threads.h"
#include "base/process.h"

namespace headrace {
namespace {

/// A word that threads wait on. `std::atomic::wait` will not do: it counts its waiters in a table
/// that the whole process shares, and spins for too short a time.
class Signal {
 public:
  std::atomic<uint32_t>* operator->() { return &word_; }

  void wait_while(uint32_t value) {
    // Long enough to span the serial work between two loops. Yielding meanwhile would hand a whole
    // time slice to any other process, where a sleeper that is woken runs at once.
    constexpr auto kSpinTime = std::chrono::microseconds(200);
    constexpr int kSpinsPerClockReading = 64;
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int i = 0; i < kSpinsPerClockReading; ++i) {
        if (word_ != value) return;
        pause();
      }
    } while (std::chrono::steady_clock::now() < deadline);
    ++sleepers_;
    while (word_ == value) os::wait_on_word(word_, value);
    --sleepers_;
  }

  /// To be called after changing the word.
  void wake() {
    if (sleepers_ > 0) os::wake_all_on_word(word_);
  }

 private:
  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  alignas(64) std::atomic<uint32_t> word_ = 0;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace

int available_cores() {
  return std::max(1, std::min(os::cores_in_affinity(), os::cores_in_quota()));
}

/// The workers of one process. One caller uses it at a time.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  bool is_in_this_process() const { return generation_ == process_generation(); }
  std::exception_ptr run(const Loop& loop);

 private:
  class Board;

  const std::shared_ptr<Board> board_;  ///< The workers may outlive the crew.
  std::vector<std::thread> workers_;
  const uint32_t generation_ = process_generation();
};

/// The loop that the workers are on.
class ThreadPool::Crew::Board {
  friend Crew;

 public:
  explicit Board(int threads) : shares_(threads) {}

  std::exception_ptr run(const Loop& loop) {
    loop_ = loop;
    failed_ = false;
    callers_core_.store(os::current_core(), std::memory_order_relaxed);
    const int64_t threads = std::ssize(shares_);
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].next.store((loop.count * i + threads - 1) / threads, std::memory_order_relaxed);
      shares_[i].end = (loop.count * (i + 1) + threads - 1) / threads;
    }
    helpers_->store(kOpen);
    announce();
    work(0);
    helpers_->fetch_and(~kOpen);
    while (const uint32_t busy = helpers_->load()) helpers_.wait_while(busy);
    return std::exchange(error_, nullptr);
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  /// The tasks that a thread does first, before it takes from the others'.
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void announce() {
    announcements_->fetch_add(1);
    announcements_.wake();
  }

  bool join_loop() {
    for (uint32_t state = helpers_->load(); (state & kOpen) != 0;) {
      if (helpers_->compare_exchange_weak(state, state + 1)) return true;
    }
    return false;
  }

  void serve(int thread) {
    os::name_this_thread("headrace");
    for (uint32_t seen = 0;;) {
      announcements_.wait_while(seen);
      seen = announcements_->load();
      if (stopping_) return;
      // When no core is idle, Linux wakes a thread on the core of its waker, and may leave the two
      // to take turns there for a second.
      const int core = os::current_core();
      if (core >= 0 && core == callers_core_.load(std::memory_order_relaxed))
        os::leave_core(core, shares_.size());
      if (!join_loop()) continue;
      work(thread);
      const bool was_last = helpers_->fetch_sub(1) == 1;
      if (was_last) helpers_.wake();
    }
  }

  void work(int thread) {
    try {
      for (size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(thread + i) % shares_.size()];
        while (share.next < share.end && !failed_) {
          const int64_t task = share.next++;
          if (task < share.end) loop_.call(loop_.body, task, thread);
        }
      }
    } catch (...) {
      const bool is_first_failure = !failed_.exchange(true);
      if (is_first_failure) error_ = std::current_exception();
    }
  }

  Signal announcements_;
  Signal helpers_;  ///< How many are on the loop, with `kOpen` while more may join.
  Loop loop_{};
  std::vector<Share> shares_;
  std::exception_ptr error_;
  std::atomic<int> callers_core_ = -1;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
};

ThreadPool::Crew::Crew(int threads) : board_(std::make_shared<Board>(threads)) {
  workers_.reserve(threads);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([board = board_, thread] { board->serve(thread); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The shares of workers that the system refused are taken by the others.
  }
}

ThreadPool::Crew::~Crew() {
  board_->stopping_ = true;
  board_->announce();
  std::ranges::for_each(workers_, os::see_off);
}

std::exception_ptr ThreadPool::Crew::run(const Loop& loop) { return board_->run(loop); }

ThreadPool::ThreadPool(int threads) : threads_(std::max(threads, 1)) {}

ThreadPool::~ThreadPool() { abandon_crew_of_parent(); }

// Its threads do not exist here, so it can be neither used nor joined.
void ThreadPool::abandon_crew_of_parent() {
  if (crew_ && !crew_->is_in_this_process()) {
    [[maybe_unused]] const Crew* leaked = crew_.release();
  }
}

void ThreadPool::run(const Loop& loop) {
  const uint32_t generation = process_generation();
  const auto try_to_hold_crew = [&] { return held_in_.exchange(generation) != generation; };
  const bool needs_help = threads_ > 1 && loop.count > 1;
  if (!needs_help || !try_to_hold_crew()) {
    for (int64_t task = 0; task < loop.count; ++task) loop.call(loop.body, task, 0);
    return;
  }
  std::exception_ptr error;
  try {
    abandon_crew_of_parent();
    if (!crew_) crew_ = std::make_unique<Crew>(threads_);
    error = crew_->run(loop);
  } catch (...) {
    error = std::current_exception();
  }
  held_in_ = 0;
  if (error) std::rethrow_exception(error);
}

}  // namespace headrace

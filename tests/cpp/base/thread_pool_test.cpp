#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/meet.h"

namespace headrace {
namespace {

using namespace std::chrono_literals;

bool runs_each_task_once(ThreadPool& pool, int64_t count) {
  std::vector<std::atomic<int>> runs(count), users(pool.threads());
  std::atomic<bool> shared_a_thread = false;
  pool.for_each(count, [&](int64_t task, int thread) {
    if (++users.at(thread) > 1) shared_a_thread = true;
    ++runs.at(task);
    --users.at(thread);
  });
  return !shared_a_thread && std::ranges::all_of(runs, [](int times) { return times == 1; });
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int64_t count = 0; count < 200; ++count) ASSERT_TRUE(runs_each_task_once(pool, count));
  }
}

TEST(ThreadPool, ServesConcurrentCallers) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (int i = 0; i < 2000; ++i) ASSERT_TRUE(runs_each_task_once(pool, 17));
  };
  const std::jthread a(call), b(call), c(call);
}

TEST(ThreadPool, ACallerNeverWaitsForAnother) {
  ThreadPool pool(2);
  std::latch started(2), released(1);
  const std::jthread hog([&] {
    pool.for_each(2, [&](int64_t, int) {
      started.count_down();
      released.wait();
    });
  });
  started.wait();
  EXPECT_TRUE(runs_each_task_once(pool, 9));
  released.count_down();
}

TEST(ThreadPool, PassesOnAWorkersException) {
  ThreadPool pool(2);
  std::latch both(2);
  const auto fail_in_worker = [&](int64_t, int thread) {
    both.arrive_and_wait();
    if (thread == 1) throw std::domain_error("from the worker");
  };
  EXPECT_THROW(pool.for_each(2, fail_in_worker), std::domain_error);
  EXPECT_TRUE(runs_each_task_once(pool, 50));
}

TEST(ThreadPool, WakesItsWorkersOnceTheySleep) {
  ThreadPool pool(4);
  meet(pool);
  std::this_thread::sleep_for(50ms);
  std::atomic<int> arrived = 0;
  pool.for_each(4, [&](int64_t, int) {
    for (++arrived; arrived < 4;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 4);
}

}  // namespace
}  // namespace headrace

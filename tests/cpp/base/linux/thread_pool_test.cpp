#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <thread>

#include "base/meet.h"
#include "base/os/linux/cgroup.h"

namespace headrace {
namespace {

using namespace std::chrono_literals;

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(4);
  meet(pool);
  std::this_thread::sleep_for(50ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(100ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
  meet(pool);
}

TEST(ThreadPool, StartsAnewInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3), unused_in_child = std::make_unique<ThreadPool>(2);
  meet(*pool);
  meet(*unused_in_child);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    meet(*pool);
    pool.reset();
    unused_in_child.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  meet(*pool);
}

TEST(ThreadPool, AWorkerThatMeetsItsCallerOnACoreKeepsItsAffinity) {
  cpu_set_t allowed{};
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  ThreadPool pool(2);
  for (int round = 0; round < 10; ++round) {
    std::latch both(2);
    pool.for_each(2, [&, core = sched_getcpu()](int64_t, int thread) {
      both.arrive_and_wait();
      if (thread == 0) return;
      cpu_set_t own{}, callers{};
      sched_getaffinity(0, sizeof own, &own);
      EXPECT_TRUE(CPU_EQUAL(&own, &allowed));
      CPU_SET(core, &callers);
      sched_setaffinity(0, sizeof callers, &callers);
      sched_setaffinity(0, sizeof own, &own);
    });
  }
}

TEST(AvailableCores, FollowsTheAffinity) {
  const std::jthread pinned([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(available_cores(), 1);
    ThreadPool pool(3);
    std::latch everyone(3);
    pool.for_each(3, [&](int64_t, int) {
      everyone.arrive_and_wait();
      cpu_set_t allowed{};
      sched_getaffinity(0, sizeof allowed, &allowed);
      EXPECT_TRUE(CPU_EQUAL(&allowed, &one));
    });
  });
}

/// On a machine where the process is in `groups`, and /sys/fs/cgroup holds `files`.
int cores_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "cgroups" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const std::string& contents) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents << "\n";
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) write("sys/fs/cgroup/" + name, contents);
  const int cores = os::cgroup_cores(root);
  std::filesystem::remove_all(root);
  return cores;
}

TEST(AvailableCores, FollowsTheQuotaOfAnyCgroupAbove) {
  EXPECT_EQ(cores_with("0::/", {{"cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(cores_with("0::/", {{"cpu.max", "max 100000"}}), INT_MAX);
  EXPECT_EQ(cores_with("0::/a/b", {{"a/cpu.max", "300000 100000"},
                                   {"a/b/cpu.max", "800000 100000"},
                                   {"other/cpu.max", "100000 100000"}}),
            3);
  EXPECT_EQ(cores_with("no colon", {{"cpu.max", "100000 100000"}}), INT_MAX);
}

TEST(AvailableCores, FollowsTheQuotaOfVersion1) {
  const auto limiting = [](const std::string& group, const std::string& quota) {
    return std::map<std::string, std::string>{{group + "/cpu.cfs_quota_us", quota},
                                              {group + "/cpu.cfs_period_us", "100000"}};
  };
  const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/";
  EXPECT_EQ(cores_with(groups, limiting("cpu", "50000")), 1);
  EXPECT_EQ(cores_with(groups, limiting("cpu/a/b", "400000")), 4);
  EXPECT_EQ(cores_with(groups, limiting("cpu/a/b", "-1")), INT_MAX);
  EXPECT_EQ(cores_with(groups, limiting("cpu/other", "100000")), INT_MAX);
}

}  // namespace
}  // namespace headrace

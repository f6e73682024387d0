#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>

#include "gpu/kernel_cache.h"

namespace headrace::gpu {
namespace {

constexpr uid_t kNobody = 65534;

pid_t start_process(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

/// As `waitpid` gives it, so 0 if the work returned true.
int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// From here on a write stops after `bytes`, as on a full disk, and the next raises SIGXFSZ.
void limit_files_to(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_F(KernelCache, IsPrivateWhateverTheUmask) {
  const mode_t before = umask(0);
  DiskCache(folder(), 1000).write(key_of(1), "code");
  umask(before);
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(file_of(1)).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(KernelCache, MissesOnAnEntryThatOthersCanWrite) {
  const DiskCache cache(folder(), 1000);
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    cache.write(key_of(1), "code");
    EXPECT_EQ(cache.read(key_of(1)), "code");
    fs::permissions(file_of(1), others, fs::perm_options::add);
    EXPECT_EQ(cache.read(key_of(1)), std::nullopt);
  }
}

TEST_F(KernelCache, LeavesAloneWhatIsAnotherUsers) {
  const DiskCache cache(folder(), 1000);
  cache.write(key_of(1), "code");
  if (geteuid() != 0 || chown(file_of(1).c_str(), kNobody, kNobody) != 0)
    GTEST_SKIP() << "only root can give a file away";
  EXPECT_EQ(cache.read(key_of(1)), std::nullopt);
  ASSERT_EQ(chown(folder().c_str(), kNobody, kNobody), 0);
  cache.write(key_of(2), "code");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(KernelCache, MissesOnWhatIsNoOrdinaryEntry) {
  const DiskCache cache(folder(), uint64_t{1} << 50);
  cache.write(key_of(1), "code");
  fs::resize_file(file_of(1), uint64_t{1} << 36);  // Sparse, so it takes no room.
  fs::create_directory(file_of(2));
  ASSERT_EQ(mkfifo(file_of(3).c_str(), 0600), 0);
  for (const int name : {1, 2, 3}) EXPECT_EQ(cache.read(key_of(name)), std::nullopt) << name;
}

TEST_F(KernelCache, KeepsWhatItHasOnAFullDisk) {
  const DiskCache cache(folder(), 10'000);
  cache.write(key_of(1), "old");
  const auto write_more = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    limit_files_to(100);
    for (const int name : {1, 2}) cache.write(key_of(name), std::string(200, 'x'));
    return cache.read(key_of(1)) == "old" && !cache.read(key_of(2));
  };
  EXPECT_EQ(status_of(start_process(write_more)), 0);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(KernelCache, IsStillReadWhenItCannotBeWritten) {
  const auto scenario = [&] {
    if (geteuid() == 0 && seteuid(kNobody) != 0) return false;  // No permission stops root.
    const DiskCache cache(folder(), 1000);
    cache.write(key_of(1), "old");
    fs::permissions(folder(), fs::perms::owner_write, fs::perm_options::remove);
    for (const int name : {1, 2}) cache.write(key_of(name), "new");
    fs::permissions(folder(), fs::perms::owner_all);
    return cache.read(key_of(1)) == "old" && !cache.read(key_of(2));
  };
  EXPECT_EQ(status_of(start_process(scenario)), 0);
}

TEST_F(KernelCache, SurvivesAKillInMidWriteAndClearsItsRemains) {
  const DiskCache cache(folder(), 300);
  cache.write(key_of(1), "old");
  const auto die_writing = [&] {
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    limit_files_to(0);
    cache.write(key_of(1), "new");
    return true;
  };
  EXPECT_EQ(WTERMSIG(status_of(start_process(die_writing))), SIGKILL);
  EXPECT_EQ(file_count(), 2);
  EXPECT_EQ(cache.read(key_of(1)), "old");

  for (const auto& file : fs::directory_iterator(folder()))
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  for (const int name : {2, 3}) cache.write(key_of(name), std::string(150, 'x'));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(KernelCache, GivesProcessesThatShareItOnlyWholeEntries) {
  const auto code_of = [](int name) { return std::string(50'000, static_cast<char>('a' + name)); };
  // With room for all, a rewritten entry is never missing. Without, any may be.
  for (const uint64_t most_bytes : {1'000'000, 120'000}) {
    const DiskCache cache(folder(), most_bytes);
    const auto use = [&] {
      for (int i = 0; i < 100; ++i) {
        cache.write(key_of(i % 4), code_of(i % 4));
        const std::optional<std::string> code = cache.read(key_of(i % 4));
        if (code ? *code != code_of(i % 4) : most_bytes == 1'000'000) return false;
      }
      return true;
    };
    const pid_t first = start_process(use), second = start_process(use);
    EXPECT_EQ(status_of(first), 0);
    EXPECT_EQ(status_of(second), 0);
    EXPECT_LE(file_count(), std::min<int64_t>(4, most_bytes / 50'000));
  }
}

}  // namespace
}  // namespace headrace::gpu

// What glibc has gained since 2.28 and the portable wheels need, for our code and for Debian's
// archives, libstdc++ included. Each binary links a hidden copy: see cmake/portable.cmake.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace {

/// Null where glibc is too old. It is asked as the binary loads, since asking takes the loader's
/// lock.
template <class Function>
Function* from_glibc(const char* name) noexcept {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

auto* const glibc_clockwait =
    from_glibc<int(pthread_cond_t*, pthread_mutex_t*, clockid_t, const timespec*)>(
        "pthread_cond_clockwait");
auto* const glibc_addclosefrom =
    from_glibc<int(posix_spawn_file_actions_t*, int)>("posix_spawn_file_actions_addclosefrom_np");

std::chrono::nanoseconds as_duration(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return as_duration(time);
}

int stat_at(int folder, const char* path, void* status, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, status, flags));
}

long highest_descriptor() {
  long highest = 0;
  if (DIR* folder = opendir("/proc/self/fd")) {
    while (const dirent* entry = readdir(folder))
      highest = std::max(highest, std::strtol(entry->d_name, nullptr, 10));
    closedir(folder);
  }
  return highest;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-reserved-identifier,
// *-identifier-naming)
extern "C" {

char __libc_single_threaded = 0;  // Reference counts are then always atomic.

pid_t gettid() noexcept { return static_cast<pid_t>(syscall(SYS_gettid)); }

int stat(const char* path, struct stat* status) noexcept {
  return stat_at(AT_FDCWD, path, status, 0);
}

int lstat(const char* path, struct stat* status) noexcept {
  return stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat(int descriptor, struct stat* status) noexcept {
  return static_cast<int>(syscall(SYS_fstat, descriptor, status));
}

int fstat64(int descriptor, struct stat64* status) noexcept {
  return static_cast<int>(syscall(SYS_fstat, descriptor, status));
}

uint32_t arc4random() noexcept {
  uint32_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) std::abort();  // As glibc does.
  return bits;
}

const char* sigabbrev_np(int signal) noexcept {
  static constexpr std::array kNames = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"};
  return signal >= 1 && signal <= std::ssize(kNames) ? kNames[signal - 1] : nullptr;
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* deadline) {
  if (glibc_clockwait != nullptr) return glibc_clockwait(condition, mutex, clock, deadline);
  // Before 2.30 only the wall clock can be waited on.
  const auto offset =
      now(CLOCK_REALTIME) - now(clock) + std::chrono::nanoseconds(deadline->tv_nsec);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(offset);
  const timespec on_wall{deadline->tv_sec + seconds.count(), (offset - seconds).count()};
  return pthread_cond_timedwait(condition, mutex, &on_wall);
}

int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t* actions,
                                             int first) noexcept {
  if (glibc_addclosefrom != nullptr) return glibc_addclosefrom(actions, first);
  // The margin covers those that earlier actions, or other threads, are yet to open.
  constexpr long kMargin = 1024;
  const long end = std::min(highest_descriptor() + kMargin, sysconf(_SC_OPEN_MAX));
  for (int descriptor = first; descriptor < end; ++descriptor) {
    if (const int error = posix_spawn_file_actions_addclose(actions, descriptor)) return error;
  }
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-reserved-identifier,
// *-identifier-naming)

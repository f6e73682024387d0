#include "base/os/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <ctime>
#include <thread>
#include <utility>

#include "base/os/error.h"
#include "base/os/file_versions.h"

namespace headrace::os {
namespace {

template <class Time>
int64_t nanoseconds(const Time& time) {
  // Unsigned, since a file may claim any date.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

/// Of `path` under `descriptor`, or of that itself. A network mount has to ask its server.
std::optional<struct statx> status_of(int descriptor, const char* path = "") {
  struct statx status{};
  if (statx(descriptor, path, AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) != 0)
    return std::nullopt;
  return status;
}

FileVersion version_in(const struct statx& status) {
  return {.device = uint64_t{status.stx_dev_major} << 32 | status.stx_dev_minor,
          .inode = status.stx_ino,
          .size = status.stx_size,
          .links = status.stx_nlink,
          .modified_ns = nanoseconds(status.stx_mtime),
          .status_changed_ns = nanoseconds(status.stx_ctime)};
}

/// Waits out the writes that would leave `version` as it is.
void let_writes_settle(int descriptor, const FileVersion& version) {
  // Those within the same tick of the kernel's clock get the same time.
  timespec tick{}, now{};
  clock_getres(CLOCK_REALTIME_COARSE, &tick);
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const int64_t fresh_for = version.status_changed_ns + nanoseconds(tick) - nanoseconds(now);
  if (fresh_for > 0 && fresh_for <= 2 * nanoseconds(tick)) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(fresh_for));
  }
  // A long write sets the time only as it starts. Unlike a read, this seek waits for its lock.
  lseek(descriptor, 0, SEEK_DATA);
}

/// A store to a mapped page sets the time only if the page was clean. Linux cleans pages after half
/// a minute, except those that have no disk.
bool may_have_dirty_pages(int descriptor, const FileVersion& version) {
  struct statfs system{};
  return has_changed_within(version, 60) ||
         (fstatfs(descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC);
}

/// The kernel grants a read lease only on a file that nobody has open or mapped for writing.
bool may_have_writer(int descriptor) {
  // A writer that opens it meanwhile signals this process, which the usual SIGIO would end.
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0 || fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0)
    return true;
  fcntl(descriptor, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(path_, last_error());
  const auto status = status_of(descriptor_);
  if (!status || !S_ISREG(status->stx_mode)) {
    close(descriptor_);
    const bool is_folder = status && S_ISDIR(status->stx_mode);
    cannot_read(path_, is_folder ? "it is a folder" : "it is not a regular file");
  }
  version_ = version_in(*status);
  let_writes_settle(descriptor_, version_);
  is_racy_ = is_within_coarse_tick(version_) ||
             (may_have_dirty_pages(descriptor_, version_) && may_have_writer(descriptor_));
}

File::~File() { close(descriptor_); }

void File::read_unwatched(uint64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) cannot_read(path_, count == 0 ? "it ends early" : last_error());
    offset += count;
    target = target.subspan(count);
  }
}

std::optional<FileVersion> version_of(int descriptor) {
  const auto status = status_of(descriptor);
  return status ? std::optional(version_in(*status)) : std::nullopt;
}

std::optional<FileVersion> version_of(const std::filesystem::path& path) {
  const auto status = status_of(AT_FDCWD, path.c_str());
  return status ? std::optional(version_in(*status)) : std::nullopt;
}

bool may_have_unseen_writes(int /*descriptor*/) { return false; }

bool is_readable(const std::filesystem::path& path) { return access(path.c_str(), R_OK) == 0; }

std::FILE* open_for_appending(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "ae");
}

}  // namespace headrace::os

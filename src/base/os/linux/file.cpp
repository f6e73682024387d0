#include "base/os/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <string_view>
#include <thread>
#include <utility>

#include "base/os/error.h"
#include "headrace/error.h"

namespace headrace::os {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view reason) {
  throw Error(ErrorKind::no_such_file,
              "cannot read '" + path.string() + "': " + std::string(reason));
}

[[noreturn]] void report_change(const std::filesystem::path& path) {
  cannot_read(path, "it changed while it was being read; try again once it is fully written");
}

int64_t nanoseconds(const timespec& time) {
  // Unsigned, since a file may claim any date.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileVersion version_of(const struct stat& status) {
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .size = static_cast<uint64_t>(status.st_size),
          .links = status.st_nlink,
          .modified_ns = nanoseconds(status.st_mtim),
          .status_changed_ns = nanoseconds(status.st_ctim)};
}

// A writer can put the modification time back, but not that of the status. That one also moves
// when the file gains or loses a name, which leaves its contents alone.
bool have_same_contents(const FileVersion& a, const FileVersion& b) {
  return a.device == b.device && a.inode == b.inode && a.size == b.size &&
         a.modified_ns == b.modified_ns &&
         (a.status_changed_ns == b.status_changed_ns || a.links != b.links);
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

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(path_, last_error());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    cannot_read(path_, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  version_ = version_of(status);
  let_writes_settle(descriptor_, version_);
}

File::~File() { close(descriptor_); }

void File::read(uint64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) cannot_read(path_, count == 0 ? "it ends early" : last_error());
    offset += count;
    target = target.subspan(count);
  }
}

std::string File::read_all() const {
  return read_consistently(*this, [&] {
    std::string bytes(size(), '\0');
    read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  });
}

void File::require_unchanged() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) cannot_read(path_, last_error());
  if (!have_same_contents(version_, version_of(status))) report_change(path_);
}

void require_version(const std::filesystem::path& path, const FileVersion& version) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !have_same_contents(version, version_of(status))) {
    report_change(path);
  }
}

bool is_readable(const std::filesystem::path& path) { return access(path.c_str(), R_OK) == 0; }

std::optional<std::string> change_stamp(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::to_string(status.st_ino) + ' ' + std::to_string(status.st_size) + ' ' +
         std::to_string(status.st_ctim.tv_sec) + ' ' + std::to_string(status.st_ctim.tv_nsec);
}

std::FILE* open_for_appending(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "ae");
}

}  // namespace headrace::os

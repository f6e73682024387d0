#include "base/os/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <ctime>
#include <string_view>
#include <thread>
#include <utility>

#include "base/os/error.h"
#include "headrace/error.h"

namespace headrace::os {
namespace {

using std::chrono::seconds;

constexpr size_t kLargestPiece = size_t{256} << 10;

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view reason) {
  throw Error(ErrorKind::no_such_file,
              "cannot read '" + path.string() + "': " + std::string(reason));
}

[[noreturn]] void report_change(const std::filesystem::path& path) {
  cannot_read(path, "it changed while it was being read; try again once it is fully written");
}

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

FileVersion version_of(const struct statx& status) {
  return {.device = uint64_t{status.stx_dev_major} << 32 | status.stx_dev_minor,
          .inode = status.stx_ino,
          .size = status.stx_size,
          .links = status.stx_nlink,
          .modified_ns = nanoseconds(status.stx_mtime),
          .status_changed_ns = nanoseconds(status.stx_ctime)};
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

bool has_changed_within(const FileVersion& version, seconds span) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::chrono::nanoseconds changed(version.status_changed_ns);
  return changed > now - span && changed < now + span;
}

/// Whether a write might still get the same time, on a file system such as FAT that rounds them.
bool is_within_coarse_tick(const FileVersion& version) {
  constexpr int64_t kMillisecond = 1'000'000;
  constexpr seconds kLongestTick(3);
  return version.status_changed_ns % kMillisecond == 0 && has_changed_within(version, kLongestTick);
}

/// A store to a mapped page sets the time only if the page was clean. Linux cleans pages after half
/// a minute, except those that have no disk.
bool may_have_dirty_pages(int descriptor, const FileVersion& version) {
  struct statfs system{};
  return has_changed_within(version, seconds(60)) ||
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

size_t hash_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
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
  version_ = version_of(*status);
  let_writes_settle(descriptor_, version_);
  is_racy_ = is_within_coarse_tick(version_) ||
             (may_have_dirty_pages(descriptor_, version_) && may_have_writer(descriptor_));
}

File::~File() { close(descriptor_); }

void File::read(uint64_t offset, std::span<std::byte> target) const {
  if (!is_racy_) return read_unwatched(offset, target);
  for (size_t done = 0; done < target.size(); done += kLargestPiece) {
    const std::span bytes = target.subspan(done, std::min(kLargestPiece, target.size() - done));
    read_unwatched(offset + done, bytes);
    const Piece piece{offset + done, bytes.size(), hash_of(bytes)};
    const std::scoped_lock lock(mutex_);
    watched_.push_back(piece);
  }
}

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

std::string File::read_all() const {
  return read_consistently(*this, [&] {
    std::string bytes(size(), '\0');
    read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  });
}

void File::require_unchanged() const {
  const auto status = status_of(descriptor_);
  if (!status) cannot_read(path_, last_error());
  if (!have_same_contents(version_, version_of(*status))) report_change(path_);

  const std::scoped_lock lock(mutex_);
  std::vector<std::byte> bytes;
  for (const Piece& piece : watched_) {
    bytes.resize(piece.size);
    read_unwatched(piece.offset, bytes);
    if (hash_of(bytes) != piece.hash) report_change(path_);
  }
}

void File::watch_all() const {
  std::vector<std::byte> bytes;
  for (uint64_t offset = 0; is_racy_ && offset < size(); offset += kLargestPiece) {
    bytes.resize(std::min<uint64_t>(kLargestPiece, size() - offset));
    read(offset, bytes);
  }
}

void require_version(const std::filesystem::path& path, const FileVersion& version) {
  const auto status = status_of(AT_FDCWD, path.c_str());
  if (!status || !have_same_contents(version, version_of(*status))) report_change(path);
}

bool is_readable(const std::filesystem::path& path) { return access(path.c_str(), R_OK) == 0; }

std::optional<std::string> change_stamp(const std::filesystem::path& path) {
  const auto status = status_of(AT_FDCWD, path.c_str());
  if (!status) return std::nullopt;
  const FileVersion version = version_of(*status);
  // Once the tick is over the stamp changes, in case the file has.
  return std::to_string(version.inode) + ' ' + std::to_string(version.size) + ' ' +
         std::to_string(version.status_changed_ns) + (is_within_coarse_tick(version) ? "?" : "");
}

std::FILE* open_for_appending(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "ae");
}

}  // namespace headrace::os

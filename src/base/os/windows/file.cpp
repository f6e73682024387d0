#include "base/os/file.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/os/error.h"
#include "base/os/file_versions.h"
#include "base/os/windows/win32.h"

namespace headrace::os {
namespace {

// A handle has 32 significant bits.
HANDLE handle_of(int descriptor) { return LongToHandle(descriptor); }

int64_t unix_nanoseconds(LARGE_INTEGER time) {
  constexpr uint64_t kUnixEpoch = 116'444'736'000'000'000, kNanosecondsPerTick = 100;
  // Unsigned, since a file may claim any date.
  return static_cast<int64_t>((time.QuadPart - kUnixEpoch) * kNanosecondsPerTick);
}

/// Waits out the writes that would get the same time, within one tick of the system's clock.
void let_writes_settle(const FileVersion& version) {
  constexpr std::chrono::milliseconds kTick(16);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const auto age = now - std::chrono::nanoseconds(version.status_changed_ns);
  if (age > -kTick && age < kTick) std::this_thread::sleep_for(kTick - age);
}

}  // namespace

File::File(std::filesystem::path path) : path_(std::move(path)) {
  Handle file = open_existing(path_, GENERIC_READ);
  if (!file) cannot_read(path_, last_error());
  FILE_STANDARD_INFO kind{};
  GetFileInformationByHandleEx(file.get(), FileStandardInfo, &kind, sizeof kind);
  if (kind.Directory != 0) cannot_read(path_, "it is a folder");
  descriptor_ = HandleToLong(file.get());
  const std::optional<FileVersion> version = version_of(descriptor_);
  if (!version || GetFileType(file.get()) != FILE_TYPE_DISK)
    cannot_read(path_, "it is not a regular file");
  version_ = *version;
  let_writes_settle(version_);
  is_racy_ = is_within_coarse_tick(version_) || may_have_unseen_writes(descriptor_);
  std::ignore = file.release();
}

File::~File() { CloseHandle(handle_of(descriptor_)); }

void File::read_unwatched(uint64_t offset, std::span<std::byte> target) const {
  constexpr size_t kLargestRead = size_t{1} << 24;  // Network drives refuse much larger ones.
  while (!target.empty()) {
    OVERLAPPED position{};
    position.Offset = static_cast<DWORD>(offset);
    position.OffsetHigh = offset >> 32;
    DWORD count = 0;
    if (ReadFile(handle_of(descriptor_), target.data(), std::min(target.size(), kLargestRead),
                 &count, &position) == 0 &&
        GetLastError() != ERROR_HANDLE_EOF) {
      cannot_read(path_, message_for(GetLastError()));
    }
    if (count == 0) cannot_read(path_, "it ends early");
    offset += count;
    target = target.subspan(count);
  }
}

std::optional<FileVersion> version_of(int descriptor) {
  BY_HANDLE_FILE_INFORMATION file{};
  FILE_BASIC_INFO times{};
  if (GetFileInformationByHandle(handle_of(descriptor), &file) == 0 ||
      GetFileInformationByHandleEx(handle_of(descriptor), FileBasicInfo, &times, sizeof times) ==
          0) {
    set_errno_from_windows();
    return std::nullopt;
  }
  const bool has_change_time = times.ChangeTime.QuadPart != 0;  // FAT keeps none.
  return FileVersion{.device = file.dwVolumeSerialNumber,
                     .inode = uint64_t{file.nFileIndexHigh} << 32 | file.nFileIndexLow,
                     .size = uint64_t{file.nFileSizeHigh} << 32 | file.nFileSizeLow,
                     .links = file.nNumberOfLinks,
                     .modified_ns = unix_nanoseconds(times.LastWriteTime),
                     .status_changed_ns = unix_nanoseconds(has_change_time ? times.ChangeTime
                                                                           : times.LastWriteTime)};
}

std::optional<FileVersion> version_of(const std::filesystem::path& path) {
  const Handle file = open_existing(path, FILE_READ_ATTRIBUTES);
  return file ? version_of(HandleToLong(file.get())) : std::nullopt;
}

// A file's times are sure to be up to date only once its writers have closed it. While there is
// one, it cannot be opened in a way that keeps writers out.
bool may_have_unseen_writes(int descriptor) {
  const Handle probe =
      own(ReOpenFile(handle_of(descriptor), GENERIC_READ, kShareAll & ~FILE_SHARE_WRITE, 0));
  return !probe && GetLastError() == ERROR_SHARING_VIOLATION;
}

bool is_readable(const std::filesystem::path& path) {
  return open_existing(path, GENERIC_READ) != nullptr;
}

std::FILE* open_for_appending(const std::filesystem::path& path) {
  return _wfopen(path.c_str(), L"abN");
}

}  // namespace headrace::os

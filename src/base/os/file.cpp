#include "base/os/file.h"

#include <algorithm>
#include <chrono>
#include <string_view>

#include "base/os/error.h"
#include "base/os/file_versions.h"
#include "headrace/error.h"

namespace headrace::os {
namespace {

constexpr size_t kLargestPiece = size_t{256} << 10;

[[noreturn]] void report_change(const std::filesystem::path& path) {
  cannot_read(path, "it changed while it was being read; try again once it is fully written");
}

// A writer can put the modification time back, but not that of the status. That one also moves
// when the file gains or loses a name, which leaves its contents alone.
bool have_same_contents(const FileVersion& a, const FileVersion& b) {
  return a.device == b.device && a.inode == b.inode && a.size == b.size &&
         a.modified_ns == b.modified_ns &&
         (a.status_changed_ns == b.status_changed_ns || a.links != b.links);
}

size_t hash_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

void cannot_read(const std::filesystem::path& path, std::string_view reason) {
  throw Error(ErrorKind::no_such_file,
              "cannot read '" + path.string() + "': " + std::string(reason));
}

bool has_changed_within(const FileVersion& version, int seconds) {
  const std::chrono::seconds span(seconds);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::chrono::nanoseconds changed(version.status_changed_ns);
  return changed > now - span && changed < now + span;
}

bool is_within_coarse_tick(const FileVersion& version) {
  constexpr int64_t kMillisecond = 1'000'000;
  constexpr int kLongestTickSeconds = 3;
  return version.status_changed_ns % kMillisecond == 0 &&
         has_changed_within(version, kLongestTickSeconds);
}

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

std::string File::read_all() const {
  return read_consistently(*this, [&] {
    std::string bytes(size(), '\0');
    read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  });
}

void File::require_unchanged() const {
  const std::optional<FileVersion> now = version_of(descriptor_);
  if (!now) cannot_read(path_, last_error());
  if (!have_same_contents(version_, *now)) report_change(path_);
  if (!is_racy_ && may_have_unseen_writes(descriptor_)) report_change(path_);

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
  const std::optional<FileVersion> now = version_of(path);
  if (!now || !have_same_contents(version, *now)) report_change(path);
}

std::optional<std::string> change_stamp(const std::filesystem::path& path) {
  const std::optional<FileVersion> version = version_of(path);
  if (!version) return std::nullopt;
  // Once the tick is over the stamp changes, in case the file has.
  return std::to_string(version->inode) + ' ' + std::to_string(version->size) + ' ' +
         std::to_string(version->status_changed_ns) + (is_within_coarse_tick(*version) ? "?" : "");
}

}  // namespace headrace::os

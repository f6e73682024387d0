#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace headrace::os {

/// Which file a path led to, and when that was last written.
struct FileVersion {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t links = 0;
  int64_t modified_ns = 0;
  int64_t status_changed_ns = 0;
};

/// A regular file, open for reading. Failures throw `ErrorKind::no_such_file`.
///
/// It is never mapped: touching a page that another process has cut off raises SIGBUS.
///
/// A write shows in its size and times. Where one might not, the file is *racy*, as Git calls it,
/// and whatever is read of it is read again to check.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  /// As it was when it was opened.
  const FileVersion& version() const { return version_; }
  uint64_t size() const { return version_.size; }

  /// Fills `target` from `offset` on, or throws.
  void read(uint64_t offset, std::span<std::byte> target) const;
  std::string read_all() const;

  /// Throws if it has been written since it was opened. To be deleted or replaced does it no harm.
  void require_unchanged() const;
  /// Has that check all of its bytes, for a reader that opens the file for itself.
  void watch_all() const;

 private:
  struct Piece {
    uint64_t offset;
    size_t size;
    size_t hash;
  };

  void read_unwatched(uint64_t offset, std::span<std::byte> target) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  FileVersion version_;
  bool is_racy_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<Piece> watched_;  ///< What has been read, if it is racy.
};

/// Throws unless `path` still leads to that version of that file.
void require_version(const std::filesystem::path& path, const FileVersion& version);

/// What `read` returns, if `files.require_unchanged()` holds afterwards. That error also replaces
/// any of `read`'s own, since a file that is being written looks damaged.
template <class Files, class Read>
auto read_consistently(const Files& files, const Read& read) {
  std::optional<decltype(read())> result;
  try {
    result.emplace(read());
  } catch (...) {
    files.require_unchanged();
    throw;
  }
  files.require_unchanged();
  return *std::move(result);
}

/// If it is not, `last_error` says why.
bool is_readable(const std::filesystem::path& path);

/// Text that changes whenever the file is written or replaced, even by a copy that keeps its size
/// and modification time. Unset if there is no such file.
std::optional<std::string> change_stamp(const std::filesystem::path& path);

/// Child processes do not inherit it. If it is null, `last_error` says why.
std::FILE* open_for_appending(const std::filesystem::path& path);

}  // namespace headrace::os

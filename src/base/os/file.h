#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace headrace::os {

/// A regular file, open for reading. Failures throw `ErrorKind::no_such_file`.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  uint64_t size() const { return size_; }

  /// Fills `target` from `offset` on, or throws.
  void read(uint64_t offset, std::span<std::byte> target) const;

  /// The whole file, mapped for as long as this object lives. Only pages touched take memory.
  std::string_view map();

  /// For a long stretch that will not be read through the mapping. Touching a mapped byte near it
  /// may have brought in a huge page of neighbours, which count as resident.
  void drop_mapped_pages(uint64_t offset, size_t bytes) const;

 private:
  [[noreturn]] void cannot_read(std::string_view reason) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  void* mapping_ = nullptr;
};

/// If it is not, `last_error` says why.
bool is_readable(const std::filesystem::path& path);

/// Text that changes whenever the file is written or replaced, even by a copy that keeps its size
/// and modification time. Unset if there is no such file.
std::optional<std::string> change_stamp(const std::filesystem::path& path);

/// Child processes do not inherit it. If it is null, `last_error` says why.
std::FILE* open_for_appending(const std::filesystem::path& path);

}  // namespace headrace::os

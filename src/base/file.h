#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace headrace {

/// A regular file, open for reading.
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

 private:
  [[noreturn]] void cannot_read(std::string_view reason) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  void* mapping_ = nullptr;
};

}  // namespace headrace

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

}  // namespace headrace

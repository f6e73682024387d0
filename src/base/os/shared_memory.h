#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <system_error>

namespace headrace::os {

/// Named memory that another process made. It is read and written as a file: were it mapped, that
/// process could crash this one by shrinking it.
class SharedMemoryObject {
 public:
  /// Sets `error` if it cannot be opened.
  SharedMemoryObject(const std::string& name, std::error_code& error);
  SharedMemoryObject(const SharedMemoryObject&) = delete;
  SharedMemoryObject& operator=(const SharedMemoryObject&) = delete;
  ~SharedMemoryObject();

  /// As it is now.
  uint64_t size() const;

  // Each moves all the bytes, or says why not.
  [[nodiscard]] std::error_code read(uint64_t offset, std::span<std::byte> target) const;
  [[nodiscard]] std::error_code write(uint64_t offset, std::span<const std::byte> source) const;

 private:
  int descriptor_ = -1;
};

}  // namespace headrace::os

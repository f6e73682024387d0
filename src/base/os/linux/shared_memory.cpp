#include "base/os/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>

namespace headrace::os {
namespace {

template <class Move, class Byte>
std::error_code transfer(Move move, int descriptor, uint64_t offset, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = move(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (moved < 0) return {errno, std::generic_category()};
    if (moved == 0) return std::make_error_code(std::errc::io_error);
    offset += moved;
    bytes = bytes.subspan(moved);
  }
  return {};
}

}  // namespace

SharedMemoryObject::SharedMemoryObject(const std::string& name, std::error_code& error) {
  if (name.find('\0') != std::string::npos) {
    error = std::make_error_code(std::errc::invalid_argument);
    return;
  }
  descriptor_ = shm_open(name.c_str(), O_RDWR | O_NONBLOCK, 0);
  error = descriptor_ < 0 ? std::error_code(errno, std::generic_category()) : std::error_code();
}

SharedMemoryObject::~SharedMemoryObject() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint64_t SharedMemoryObject::size() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

std::error_code SharedMemoryObject::read(uint64_t offset, std::span<std::byte> target) const {
  return transfer(pread, descriptor_, offset, target);
}

std::error_code SharedMemoryObject::write(uint64_t offset,
                                          std::span<const std::byte> source) const {
  return transfer(pwrite, descriptor_, offset, source);
}

}  // namespace headrace::os

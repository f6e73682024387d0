// The object is a file mapping. Unlike a file, it cannot shrink.
#include "base/os/shared_memory.h"

#include <algorithm>
#include <cerrno>

#include "base/os/windows/win32.h"

namespace headrace::os {
namespace {

/// All of a mapping, as far as its maker has committed it.
class View {
 public:
  explicit View(int descriptor)
      : start_(MapViewOfFile(LongToHandle(descriptor), FILE_MAP_WRITE, 0, 0, 0)) {}
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { UnmapViewOfFile(start_); }

  size_t size() const {
    MEMORY_BASIC_INFORMATION region{};
    VirtualQuery(start_, &region, sizeof region);
    return start_ != nullptr && region.State == MEM_COMMIT ? region.RegionSize : 0;
  }

  /// Null if there are fewer bytes.
  std::byte* at(uint64_t offset, size_t bytes) const {
    const size_t all = size();
    return offset <= all && bytes <= all - offset ? static_cast<std::byte*>(start_) + offset
                                                  : nullptr;
  }

 private:
  void* start_;
};

}  // namespace

SharedMemoryObject::SharedMemoryObject(const std::string& name, std::error_code& error) {
  if (name.find('\0') != std::string::npos) {
    error = std::make_error_code(std::errc::invalid_argument);
    return;
  }
  error.clear();
  if (HANDLE mapping = OpenFileMappingW(FILE_MAP_WRITE, FALSE, widen(name).c_str())) {
    descriptor_ = HandleToLong(mapping);
    return;
  }
  set_errno_from_windows();
  error.assign(errno, std::generic_category());
}

SharedMemoryObject::~SharedMemoryObject() {
  if (descriptor_ >= 0) CloseHandle(LongToHandle(descriptor_));
}

uint64_t SharedMemoryObject::size() const { return View(descriptor_).size(); }

std::error_code SharedMemoryObject::read(uint64_t offset, std::span<std::byte> target) const {
  const View view(descriptor_);
  const std::byte* source = view.at(offset, target.size());
  if (source == nullptr) return std::make_error_code(std::errc::io_error);
  std::copy_n(source, target.size(), target.data());
  return {};
}

std::error_code SharedMemoryObject::write(uint64_t offset,
                                          std::span<const std::byte> source) const {
  const View view(descriptor_);
  std::byte* target = view.at(offset, source.size());
  if (target == nullptr) return std::make_error_code(std::errc::io_error);
  std::ranges::copy(source, target);
  return {};
}

}  // namespace headrace::os

#include "base/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>
#include "base/os/error.h"
#include "base/os/memory.h"
#include "headrace/error.h"

namespace headrace::os {

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(last_error());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    cannot_read(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  size_ = status.st_size;
}

File::~File() {
  if (mapping_ != nullptr) munmap(mapping_, size_);
  close(descriptor_);
}

void File::drop_mapped_pages(uint64_t offset, size_t bytes) const {
  if (mapping_ == nullptr || bytes < kHugePage / 8 || offset + bytes > size_) return;
  const uint64_t start = offset / kHugePage * kHugePage;
  madvise(static_cast<char*>(mapping_) + start, offset + bytes - start, MADV_DONTNEED);
}

void File::read(uint64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) cannot_read(count == 0 ? "it ends early" : last_error());
    offset += count;
    target = target.subspan(count);
  }
}

std::string_view File::map() {
  if (mapping_ == nullptr && size_ > 0) {
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (mapping == MAP_FAILED) cannot_read(last_error());
    mapping_ = mapping;
  }
  return {static_cast<const char*>(mapping_), size_};
}

void File::cannot_read(std::string_view reason) const {
  throw Error(ErrorKind::no_such_file,
              "cannot read '" + path_.string() + "': " + std::string(reason));
}

bool is_readable(const std::filesystem::path& path) { return access(path.c_str(), R_OK) == 0; }

std::optional<std::string> change_stamp(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::to_string(status.st_ino) + ' ' + std::to_string(status.st_size) + ' ' +
         std::to_string(status.st_ctim.tv_sec) + ' ' + std::to_string(status.st_ctim.tv_nsec);
}

std::FILE* open_for_appending(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "ae");
}

}  // namespace headrace::os

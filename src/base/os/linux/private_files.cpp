#include "base/os/private_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cstdlib>
#include <system_error>
#include <utility>

namespace headrace::os {
namespace {

namespace fs = std::filesystem;

bool is_trusted(const struct stat& file) {
  const bool has_trusted_owner = file.st_uid == geteuid() || file.st_uid == 0;
  const bool others_may_write = (file.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  return S_ISREG(file.st_mode) && has_trusted_owner && !others_may_write;
}

std::string unique_pattern(const fs::path& prefix) { return prefix.native() + "XXXXXX"; }

}  // namespace

std::optional<std::string> read_trusted_file(const fs::path& path, uint64_t most_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (file < 0) return std::nullopt;
  std::optional<std::string> bytes;
  struct stat status{};
  if (fstat(file, &status) == 0 && is_trusted(status) &&
      std::cmp_less_equal(status.st_size, most_bytes)) {
    bytes.emplace(status.st_size, '\0');
    if (read(file, bytes->data(), bytes->size()) != status.st_size) bytes.reset();
  }
  close(file);
  return bytes;
}

bool make_own_folder(const fs::path& folder) {
  std::error_code shown_below;
  fs::create_directories(folder.parent_path(), shown_below);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && status.st_uid == geteuid();
}

std::optional<fs::path> write_unique_file(const fs::path& prefix, std::string_view bytes) {
  std::string path = unique_pattern(prefix);
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file < 0) return std::nullopt;
  const bool is_written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  const bool is_closed = close(file) == 0;
  if (is_written && is_closed) return path;
  unlink(path.c_str());
  return std::nullopt;
}

std::optional<fs::path> make_unique_folder(const fs::path& prefix) {
  std::string path = unique_pattern(prefix);
  if (mkdtemp(path.data()) == nullptr) return std::nullopt;
  return path;
}

}  // namespace headrace::os

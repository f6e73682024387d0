#include "gpu/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <utility>
#include <vector>

#include "base/text.h"

namespace headrace::gpu {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestEntry = uint64_t{64} << 20;
constexpr std::string_view kPartial = "partial-";

/// An entry starts with this line.
std::string seal(Key key, std::string_view bytes) { return text("{}\n", key_of(key, bytes)); }

// An entry is code that will run, and anyone can compute its seal.
bool is_trusted(const struct stat& entry) {
  return S_ISREG(entry.st_mode) && (entry.st_uid == geteuid() || entry.st_uid == 0) &&
         (entry.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Empty if the file is not trusted or cannot be read.
std::string read_entry(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (file < 0) return "";
  std::string entry;
  struct stat status{};
  if (fstat(file, &status) == 0 && is_trusted(status) &&
      std::cmp_less_equal(status.st_size, kLargestEntry)) {
    entry.resize(status.st_size);
    if (::read(file, entry.data(), entry.size()) != status.st_size) entry.clear();
  }
  close(file);
  return entry;
}

/// Makes the folder if need be. False if it, or a link in its place, is another user's.
bool make_own_folder(const fs::path& folder) {
  std::error_code shown_below;
  fs::create_directories(folder.parent_path(), shown_below);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && status.st_uid == geteuid();
}

bool is_name_of_entry(std::string_view name) {
  return name.starts_with(kPartial) ||
         (name.size() == 2 * sizeof(Key) &&
          name.find_first_not_of("0123456789abcdef") == std::string_view::npos);
}

}  // namespace

DiskCache DiskCache::under(const fs::path& root) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 30;
  return {root.empty() ? root : root / "kernels-1", kMostBytes};
}

DiskCache DiskCache::for_user() {
  if (const char* chosen = secure_getenv("HEADRACE_CACHE_DIR")) return under(chosen);
  const char* caches = secure_getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches == '/') return under(fs::path(caches) / "headrace");
  const char* home = secure_getenv("HOME");
  return under(home == nullptr ? fs::path() : fs::path(home) / ".cache/headrace");
}

std::optional<std::string> DiskCache::read(Key key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string entry = read_entry(folder_ / to_string(key));
  std::string bytes = entry.substr(entry.find('\n') + 1);
  if (entry.starts_with(seal(key, bytes))) return bytes;
  return std::nullopt;
}

// Written under another name and then renamed, so that no reader meets half an entry.
void DiskCache::write(Key key, std::string_view bytes) const {
  const std::string entry = seal(key, bytes).append(bytes);
  if (folder_.empty() || entry.size() > std::min(most_bytes_, kLargestEntry)) return;
  if (!make_own_folder(folder_)) return;
  std::string partial = folder_ / text("{}XXXXXX", kPartial);
  const int file = mkostemp(partial.data(), O_CLOEXEC);
  if (file < 0) return;
  std::error_code error;
  const bool written = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) == 0 && written) fs::rename(partial, folder_ / to_string(key), error);
  fs::remove(partial, error);
  trim();
}

// What a killed writer left counts like any entry, and goes in its turn.
void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type written;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != end(file);
       file.increment(error)) {
    if (!is_name_of_entry(file->path().filename().native())) continue;
    std::error_code gone;
    const uint64_t bytes = file->file_size(gone);
    if (!gone) entries.push_back({file->last_write_time(gone), bytes, file->path()});
  }
  std::ranges::sort(entries, std::greater<>(), &Entry::written);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_) fs::remove(entry.path, error);
  }
}

}  // namespace headrace::gpu

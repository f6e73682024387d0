#include "cuda/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "base/file.h"
#include "base/text.h"
#include "headrace/error.h"

namespace headrace::cuda {
namespace {

namespace fs = std::filesystem;

/// An entry starts with this line.
std::string seal(Key key, std::string_view bytes) { return text("{}\n", key_of(key, bytes)); }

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
  try {
    const File file(folder_ / to_string(key));
    std::string entry(std::min(file.size(), most_bytes_), '\0');
    file.read(0, std::as_writable_bytes(std::span(entry)));
    std::string bytes = entry.substr(entry.find('\n') + 1);
    if (entry.starts_with(seal(key, bytes))) return bytes;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Written under another name and then renamed, so that no reader meets half an entry.
void DiskCache::write(Key key, std::string_view bytes) const {
  if (folder_.empty()) return;
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  std::string partial = folder_ / "partial-XXXXXX";
  const int file = mkstemp(partial.data());
  if (file < 0) return;
  const std::string entry = seal(key, bytes).append(bytes);
  const bool written = ::write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) == 0 && written) fs::rename(partial, folder_ / to_string(key), error);
  fs::remove(partial, error);
  trim();
}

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

}  // namespace headrace::cuda

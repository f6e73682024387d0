#include "gpu/disk_cache.h"

#include <algorithm>
#include <system_error>
#include <utility>
#include <vector>

#include "base/os/paths.h"
#include "base/os/private_files.h"
#include "base/os/process.h"
#include "base/text.h"

namespace headrace::gpu {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestEntry = uint64_t{64} << 20;
constexpr std::string_view kPartial = "partial-";

/// An entry starts with this line.
std::string seal(Key key, std::string_view bytes) { return text("{}\n", key_of(key, bytes)); }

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
  if (const auto chosen = os::secure_environment_variable("HEADRACE_CACHE_DIR"))
    return under(*chosen);
  const fs::path caches = os::user_cache_folder();
  return under(caches.empty() ? caches : caches / "headrace");
}

std::optional<std::string> DiskCache::read(Key key) const {
  if (folder_.empty()) return std::nullopt;
  // An entry is code that will run, and anyone can compute its seal.
  const std::string entry =
      os::read_trusted_file(folder_ / to_string(key), kLargestEntry).value_or("");
  std::string bytes = entry.substr(entry.find('\n') + 1);
  if (entry.starts_with(seal(key, bytes))) return bytes;
  return std::nullopt;
}

// Written under another name and then renamed, so that no reader meets half an entry.
void DiskCache::write(Key key, std::string_view bytes) const {
  const std::string entry = seal(key, bytes).append(bytes);
  if (folder_.empty() || entry.size() > std::min(most_bytes_, kLargestEntry)) return;
  if (!os::make_own_folder(folder_)) return;
  if (const auto partial = os::write_unique_file(folder_ / kPartial, entry)) {
    std::error_code error;
    fs::rename(*partial, folder_ / to_string(key), error);
    if (error) fs::remove(*partial, error);
  }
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
    if (!is_name_of_entry(file->path().filename().string())) continue;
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

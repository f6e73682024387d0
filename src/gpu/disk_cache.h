#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/key.h"

namespace headrace::gpu {

/// Compiled kernels, kept between processes. The folder may be deleted at any time, and may be
/// shared by processes. An entry that is damaged, that another user could have written, or that
/// cannot be read or written, is only a miss.
class DiskCache {
 public:
  /// With an empty `folder`, nothing is kept. The oldest entries go when `most_bytes` is passed.
  DiskCache(std::filesystem::path folder, uint64_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// Under HEADRACE_CACHE_DIR, or else the user's cache folder.
  static DiskCache for_user();
  /// With an empty `root`, nothing is kept.
  static DiskCache under(const std::filesystem::path& root);

  std::optional<std::string> read(Key key) const;
  void write(Key key, std::string_view bytes) const;

 private:
  void trim() const;

  std::filesystem::path folder_;
  uint64_t most_bytes_;
};

}  // namespace headrace::gpu

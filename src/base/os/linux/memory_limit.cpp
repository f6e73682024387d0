#include "base/os/memory_limit.h"

#include <algorithm>
#include <fstream>

#include "base/os/linux/cgroup.h"

namespace headrace::os {

std::optional<uint64_t> memory_limit(const std::string& root) {
  // For no limit, version 2 says "max", and version 1 a number beyond any machine's.
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;
  uint64_t least = kNoLimit;
  for (const Cgroup& group : cgroups_of("memory", root)) {
    std::ifstream file(group.folder +
                       (group.version == 2 ? "/memory.max" : "/memory.limit_in_bytes"));
    if (uint64_t limit = 0; file >> limit) least = std::min(least, limit);
  }
  return least < kNoLimit ? std::optional(least) : std::nullopt;
}

}  // namespace headrace::os

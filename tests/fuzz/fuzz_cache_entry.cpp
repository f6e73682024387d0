// The input is a file of the kernel cache. It must be a miss, unless it is the very file that
// writing its contents gives.
#include "base/os/file.h"
#include "fuzzing.h"
#include "gpu/disk_cache.h"

namespace headrace::fuzzing {

void fuzz(std::string_view input) {
  const gpu::DiskCache cache(scratch_folder(), 1 << 20);
  const Key key = key_of(1);
  const auto stored = [&](std::string_view code) {
    std::filesystem::remove(scratch_folder() / to_string(key));
    cache.write(key, code);
    if (cache.read(key) != code) report("an entry is not read as it was written");
    return os::File(scratch_folder() / to_string(key)).read_all();
  };
  const auto try_file = [&](std::string_view file) {
    // The cache ignores a file that others may write.
    std::filesystem::permissions(write_scratch(to_string(key), file),
                                 std::filesystem::perms::owner_all);
    const std::optional<std::string> code = cache.read(key);
    if (code && stored(*code) != file) report("a damaged entry is a hit");
  };
  try_file(input);

  // No search finds a valid seal, so the input is also laid over the end of a true entry.
  std::string entry = stored(input.substr(0, input.size() / 2));
  const std::string_view damage = input.substr(input.size() / 2).substr(0, entry.size());
  try_file(entry.replace(entry.size() - damage.size(), damage.size(), damage));
}

}  // namespace headrace::fuzzing

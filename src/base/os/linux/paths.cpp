#include "base/os/paths.h"

#include "base/os/process.h"

namespace headrace::os {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path, std::error_code& error) {
  return fs::canonical(path, error);
}

bool is_link(const fs::path& path) {
  std::error_code missing;
  return fs::is_symlink(path, missing);
}

fs::path user_cache_folder() {
  fs::path chosen = secure_environment_variable("XDG_CACHE_HOME").value_or("");
  if (chosen.is_absolute()) return chosen;
  const auto home = secure_environment_variable("HOME");
  return home ? fs::path(*home) / ".cache" : fs::path();
}

}  // namespace headrace::os

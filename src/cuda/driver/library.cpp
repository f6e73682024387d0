#include "cuda/driver/library.h"

#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/os/names.h"
#include "base/os/process.h"

namespace headrace::cuda {
namespace {

namespace fs = std::filesystem;

/// Where pip puts NVIDIA's libraries, if headrace itself was installed by pip.
std::vector<fs::path> wheel_folders() {
  const fs::path self = os::path_of_address(reinterpret_cast<const void*>(&wheel_folders));
  if (self.empty()) return {};
  const fs::path package = self.parent_path();
  std::vector<fs::path> folders;
  for (const fs::path& packages : {package / "..", package / "../.."}) {
    for (const char* wheel : os::kNames.wheel_folders)
      folders.push_back((packages / wheel).lexically_normal());
  }
  return folders;
}

/// An empty path stands for the loader's own search.
std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders = wheel_folders();
  folders.emplace_back();
  const auto add_toolkit = [&](const fs::path& root) {
    for (const char* folder : os::kNames.toolkit_folders) {
      if (folders.back() != root / folder) folders.push_back(root / folder);
    }
  };
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto root = os::secure_environment_variable(variable)) add_toolkit(*root);
  }
  if (os::kNames.usual_toolkit != nullptr) add_toolkit(os::kNames.usual_toolkit);
  return folders;
}

}  // namespace

std::optional<Library> Library::find(std::span<const std::string> names,
                                     const std::function<bool(const Library&)>& suits) {
  bool has_any_loaded = false;
  const auto will_do = [&](const os::Library& copy) {
    has_any_loaded = true;
    return !suits || suits(Library(copy));
  };
  for (const std::string& name : names) {
    const auto loaded = os::Library::if_loaded(name);
    if (loaded && will_do(*loaded)) return Library(*loaded);
  }
  std::string refusal;
  for (const fs::path& folder : search_folders()) {
    for (const std::string& name : names) {
      os::Library::Failure failure;
      if (const auto opened = os::Library::try_open(folder / name, &failure)) {
        if (will_do(*opened)) return Library(*opened);
      } else if (refusal.empty() && !failure.is_absent) {
        refusal = text("{} is there but cannot be loaded: {}", name, failure.reason);
      }
    }
  }
  if (!has_any_loaded && !refusal.empty()) fail(ErrorKind::device, "{}", refusal);
  return std::nullopt;
}

void* Library::symbol(const char* name) const {
  if (void* found = library_.symbol(name)) return found;
  fail(ErrorKind::device, "{} is too old: it lacks {}", path_.string(), name);
}

void Library::load_companions(std::string_view prefix) const {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path_.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) os::Library::try_open(entry.path());
  }
}

}  // namespace headrace::cuda

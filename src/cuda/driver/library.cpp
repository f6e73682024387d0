#include "cuda/driver/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <system_error>
#include <vector>

#include "base/fail.h"

namespace headrace::cuda {
namespace {

namespace fs = std::filesystem;

/// Where pip puts NVIDIA's libraries, if headrace itself was installed by pip.
std::vector<fs::path> wheel_folders() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<const void*>(&wheel_folders), &self) == 0) return {};
  const fs::path package = fs::path(self.dli_fname).parent_path();
  std::vector<fs::path> folders;
  for (const fs::path& packages : {package / "..", package / "../.."}) {
    for (const char* wheel : {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"})
      folders.push_back((packages / wheel).lexically_normal());
  }
  return folders;
}

/// An empty path stands for the loader's own search.
std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders = wheel_folders();
  folders.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = secure_getenv(variable)) folders.push_back(fs::path(root) / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

Library::Library(void* handle) : handle_(handle) {
  const link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) path_ = map->l_name;
}

std::optional<Library> Library::find(std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return Library(handle);
  }
  std::string refusal;
  for (const fs::path& folder : search_folders()) {
    for (const std::string& name : names) {
      const fs::path path = folder / name;
      if (void* handle = dlopen(path.c_str(), RTLD_NOW)) return Library(handle);
      const std::string reason = dlerror();
      const std::string absent = text("{}: cannot open shared object file", path.native());
      if (refusal.empty() && !reason.starts_with(absent))
        refusal = text("{} is there but cannot be loaded: {}", name, reason);
    }
  }
  if (!refusal.empty()) fail(ErrorKind::device, "{}", refusal);
  return std::nullopt;
}

void* Library::symbol(const char* name) const {
  if (void* found = dlsym(handle_, name)) return found;
  fail(ErrorKind::device, "{} is too old: it lacks {}", path_.string(), name);
}

void Library::load_companions(std::string_view prefix) const {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path_.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(prefix))
      dlopen(entry.path().c_str(), RTLD_NOW);
  }
}

}  // namespace headrace::cuda

#include "base/os/library.h"

#include <dlfcn.h>
#include <link.h>

#include "headrace/error.h"

namespace headrace::os {

namespace fs = std::filesystem;

Library Library::open(const fs::path& path) {
  Failure failure;
  if (const std::optional<Library> library = try_open(path, &failure)) return *library;
  throw Error(ErrorKind::no_such_file, failure.reason);
}

std::optional<Library> Library::try_open(const fs::path& path, Failure* failure) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE))
    return Library(handle);
  const std::string reason = dlerror();
  if (failure != nullptr) {
    // If it is a dependency that is missing, the loader names that instead.
    *failure = {reason, reason.starts_with(path.native() + ": cannot open shared object file")};
  }
  return std::nullopt;
}

std::optional<Library> Library::if_loaded(const fs::path& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return Library(handle);
  return std::nullopt;
}

Library Library::global_scope() { return Library(RTLD_DEFAULT); }

void* Library::symbol(const char* name) const { return dlsym(handle_, name); }

fs::path Library::path() const {
  if (handle_ == RTLD_DEFAULT) return {};
  const link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  return map->l_name;
}

fs::path path_of_address(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0) return {};
  return found.dli_fname;
}

}  // namespace headrace::os

#include "system/system.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/os/process.h"

namespace headrace::test {

void set_variable(const char* name, const std::string& value) {
  if (value.empty()) {
    unsetenv(name);  // NOLINT(concurrency-mt-unsafe)
  } else {
    setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  }
}

void kill_this_process_after(unsigned seconds) { alarm(seconds); }

bool is_mapped(void* page) { return msync(page, 1, MS_ASYNC) == 0; }

std::filesystem::path module_path(const std::string& name) {
  return os::executable_path().parent_path() / "../lib" / (name + ".so");
}

Plugin::Plugin(std::filesystem::path path)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW)) {}

void* Plugin::symbol(const char* name) const {
  return handle_ != nullptr ? dlsym(handle_, name) : nullptr;
}

bool Plugin::unload() {
  return dlclose(handle_) == 0 && dlopen(path_.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr;
}

}  // namespace headrace::test

#include "system/system.h"

#include <windows.h>

#include <cstdlib>
#include <thread>

#include "base/os/process.h"

namespace headrace::test {

void set_variable(const char* name, const std::string& value) { _putenv_s(name, value.c_str()); }

void kill_this_process_after(unsigned seconds) {
  std::thread([seconds] {
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
    TerminateProcess(GetCurrentProcess(), EXIT_FAILURE);
  }).detach();
}

bool is_mapped(void* page) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(page, &region, sizeof region);
  return region.State == MEM_COMMIT;
}

std::filesystem::path module_path(const std::string& name) {
  return os::executable_path().parent_path().parent_path() / "lib" / (name + ".dll");
}

Plugin::Plugin(std::filesystem::path path)
    : path_(std::move(path)), handle_(LoadLibraryW(path_.c_str())) {}

void* Plugin::symbol(const char* name) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
}

bool Plugin::unload() {
  return FreeLibrary(static_cast<HMODULE>(handle_)) != 0 &&
         GetModuleHandleW(path_.c_str()) == nullptr;
}

}  // namespace headrace::test

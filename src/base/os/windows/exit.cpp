#include "base/os/exit.h"

#include <windows.h>

#include <cstdlib>

extern "C" {
__declspec(dllimport) BOOLEAN NTAPI RtlDllShutdownInProgress();
__declspec(dllimport) int _crt_atexit(void (*)());
}

namespace headrace::os {
namespace {

/// The library is never unloaded: its threads and CUDA's state outlive every model.
[[gnu::constructor]] void pin_this_library() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<LPCWSTR>(&pin_this_library), &self);
}

}  // namespace

// This is the program's own list. In a library, `atexit` has one that is run much later.
void call_at_start_of_exit(void (*handler)()) { _crt_atexit(handler); }

bool is_last_thread_standing() { return RtlDllShutdownInProgress() != 0; }

void see_off(std::thread& thread) { thread.detach(); }

}  // namespace headrace::os

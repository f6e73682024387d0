#include "base/os/process.h"

#include "base/os/windows/win32.h"

#include <tlhelp32.h>

namespace headrace::os {
namespace {

/// Windows has no main thread, but lists a process's threads from the oldest on.
DWORD first_thread() {
  const Handle threads = own(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0));
  THREADENTRY32 thread{};
  thread.dwSize = sizeof thread;
  for (BOOL found = Thread32First(threads.get(), &thread); found != 0;
       found = Thread32Next(threads.get(), &thread)) {
    if (thread.th32OwnerProcessID == GetCurrentProcessId()) return thread.th32ThreadID;
  }
  return 0;
}

}  // namespace

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

int thread_id() { return static_cast<int>(GetCurrentThreadId()); }

bool is_main_thread() {
  static const DWORD kMain = first_thread();
  return GetCurrentThreadId() == kMain;
}

void sleep_forever() {
  for (;;) Sleep(INFINITE);
}

// No process forks.
void call_in_forked_children(void (* /*handler*/)()) {}

std::optional<std::string> environment_variable(const char* name) {
  const std::wstring wide_name = widen(name);
  if (GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0) == 0) return std::nullopt;
  return narrow(text_from([&](wchar_t* text, DWORD size) {
    return GetEnvironmentVariableW(wide_name.c_str(), text, size);
  }));
}

// No program gains privileges by being started.
std::optional<std::string> secure_environment_variable(const char* name) {
  return environment_variable(name);
}

// Handles have no limit worth raising.
void raise_open_file_limit() {}

}  // namespace headrace::os

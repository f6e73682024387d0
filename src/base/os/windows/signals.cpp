#include "base/os/signals.h"

#include <windows.h>

namespace headrace::os {
namespace {

HANDLE arrivals() {
  static const HANDLE event = CreateEventW(nullptr, /*bManualReset=*/FALSE, FALSE, nullptr);
  return event;
}

BOOL WINAPI note_arrival(DWORD kind) {
  // A service hears of every user who logs off.
  if (kind == CTRL_LOGOFF_EVENT) return FALSE;
  SetEvent(arrivals());
  // If the console closes or the system shuts down, the process ends as soon as this returns.
  if (kind != CTRL_C_EVENT && kind != CTRL_BREAK_EVENT) Sleep(INFINITE);
  return TRUE;
}

}  // namespace

StopSignals::StopSignals() { SetConsoleCtrlHandler(note_arrival, TRUE); }

bool StopSignals::arrive_within(std::chrono::nanoseconds time) const {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(time).count();
  return WaitForSingleObject(arrivals(), static_cast<DWORD>(milliseconds)) == WAIT_OBJECT_0;
}

}  // namespace headrace::os

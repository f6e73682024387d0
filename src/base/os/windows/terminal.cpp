#include "base/os/terminal.h"

#include <windows.h>

#include <cstdlib>

namespace headrace::os {
namespace {

/// The command prints UTF-8. The console outlives it, and so gets its own code page back.
[[gnu::constructor]] void show_utf8() {
  static const UINT kCodePage = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(kCodePage); });
}

}  // namespace

bool stderr_can_redraw() {
  HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) != 0 &&
         SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

}  // namespace headrace::os

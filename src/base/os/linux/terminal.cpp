#include "base/os/terminal.h"

#include <unistd.h>

#include "base/os/process.h"

namespace headrace::os {

bool stderr_can_redraw() {
  return isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb";
}

}  // namespace headrace::os

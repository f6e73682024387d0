#pragma once

namespace headrace::os {

/// Whether standard error is a terminal that can erase a line.
bool stderr_can_redraw();

}  // namespace headrace::os

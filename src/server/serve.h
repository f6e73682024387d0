#pragma once

#include "options.h"

namespace headrace::server {

/// False on Windows.
bool has_grpc();

/// Serves until SIGTERM or SIGINT, then drains. Throws if it cannot start. Call it before the
/// process has other threads, since it must be the one to get those signals.
void serve(Options options);

}  // namespace headrace::server

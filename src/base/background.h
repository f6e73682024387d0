#pragma once

#include <functional>

namespace headrace {

/// Runs `task`, which must not throw, on another thread. The threads start when needed, end when
/// idle, and are never joined, so a task may destroy anything.
void run_in_background(std::function<void()> task);

}  // namespace headrace

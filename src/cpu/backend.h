#pragma once

#include <memory>
#include <string>

#include "plan/backend.h"

namespace headrace::cpu {

/// `threads` counts the caller's; 0 means `available_threads()`.
std::unique_ptr<plan::Backend> make_backend(int threads);

/// The cores that this process may use.
int available_threads();

/// The name of the instruction set whose kernels run here.
std::string instruction_set();

}  // namespace headrace::cpu

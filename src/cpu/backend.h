#pragma once

#include <memory>
#include <string>

#include "base/thread_pool.h"
#include "plan/backend.h"

namespace headrace::cpu {

std::unique_ptr<plan::Backend> make_backend(std::shared_ptr<ThreadPool> pool);

/// The name of the instruction set whose kernels run here.
std::string instruction_set();

}  // namespace headrace::cpu

#pragma once

#include <memory>
#include <string>

#include "base/thread_pool.h"
#include "plan/backend.h"

namespace headrace::cpu {

/// Its kernels need no alignment, and its steps cost little beyond their work.
inline constexpr ir::Target kTarget{.looks_up_levels = true, .has_winograd = true};

std::unique_ptr<plan::Backend> make_backend(std::shared_ptr<ThreadPool> pool);

/// The name of the instruction set whose kernels run here.
std::string instruction_set();

}  // namespace headrace::cpu

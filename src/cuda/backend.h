#pragma once

#include <memory>

#include "plan/backend.h"

namespace headrace::cuda {

/// Throws why CUDA cannot be used, also in a build without it.
std::unique_ptr<plan::Backend> make_backend(int device, const SessionOptions& options);

}  // namespace headrace::cuda

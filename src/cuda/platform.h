// All that the runtime sees of CUDA. A build without CUDA's headers has absent.cpp alone.
#pragma once

#include "plan/platform.h"

namespace headrace::cuda {

const plan::Platform& platform();

}  // namespace headrace::cuda

// All that the runtime sees of Vulkan. A build without Vulkan's headers has absent.cpp alone.
#pragma once

#include "plan/platform.h"

namespace headrace::vulkan {

const plan::Platform& platform();

}  // namespace headrace::vulkan

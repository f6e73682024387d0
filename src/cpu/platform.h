#pragma once

#include "plan/platform.h"

namespace headrace::cpu {

const plan::Platform& platform();

}  // namespace headrace::cpu

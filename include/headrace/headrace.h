#pragma once

#include "headrace/check.h"            // IWYU pragma: export
#include "headrace/custom_operator.h"  // IWYU pragma: export
#include "headrace/error.h"            // IWYU pragma: export
#include "headrace/profile.h"          // IWYU pragma: export
#include "headrace/run.h"              // IWYU pragma: export
#include "headrace/session.h"          // IWYU pragma: export
#include "headrace/system.h"           // IWYU pragma: export
#include "headrace/tensor.h"           // IWYU pragma: export

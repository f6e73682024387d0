#pragma once

#include "vulkan/backend.h"

namespace headrace::test {

/// Takes away the features that HEADRACE_TEST_VULKAN_WITHOUT lists, of `matrices`, `subgroups`,
/// `float16`, `float64` and `dot_products`. With `is_plain`, all but float64 go.
vulkan::BackendOptions vulkan_options(bool is_plain = false);

}  // namespace headrace::test

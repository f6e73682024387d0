#pragma once

#include <string_view>

namespace headrace::ops {

inline constexpr std::string_view kConvAttributes =
    "auto_pad dilations group kernel_shape pads strides";

}  // namespace headrace::ops

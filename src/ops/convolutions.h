#pragma once

#include <string_view>

#include "ops/node.h"

namespace headrace::ops {

inline constexpr std::string_view kConvAttributes =
    "auto_pad dilations group kernel_shape pads strides";

/// The convolution that the node's attributes describe. Only the result has its channels last.
Value convolve(const Node& node, const Value& x, const Value& weights);

}  // namespace headrace::ops

#pragma once

#include <string_view>

#include "headrace/tensor.h"

namespace headrace::ops {

inline constexpr int kImageChannels = 3;

/// A BMP, JPEG, PNG or PNM file as bytes of `[height, width, RGB]`. What cannot be decoded gives
/// an image with no pixels, as ImageDecoder's specification says.
Tensor decode_image(std::string_view file);

}  // namespace headrace::ops

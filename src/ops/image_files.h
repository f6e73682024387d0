#pragma once

#include <optional>
#include <string_view>

#include "headrace/tensor.h"

namespace headrace::ops {

inline constexpr int kImageChannels = 3;

/// A BMP, JPEG, PNG or PNM file as bytes of `[height, width, RGB]`. What cannot be decoded gives
/// an image with no pixels, as ImageDecoder's specification says.
Tensor decode_image(std::string_view file);

/// Throws if that is too many pixels.
Tensor blank_image(int64_t width, int64_t height);

// These give nothing for a damaged file.
std::optional<Tensor> decode_jpeg(std::string_view bytes);
std::optional<Tensor> decode_pnm(std::string_view bytes);

}  // namespace headrace::ops

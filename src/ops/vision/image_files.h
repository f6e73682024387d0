#pragma once

#include <optional>
#include <string_view>

#include "headrace/tensor.h"

namespace headrace::ops {

inline constexpr int kImageChannels = 3;
inline constexpr int64_t kMostPixels = 1 << 27;

/// A BMP, JPEG, PNG, PNM, TIFF or WebP file as bytes of `[height, width, RGB]`. What cannot be
/// decoded gives an image with no pixels, as ImageDecoder's specification says.
Tensor decode_image(std::string_view file, int64_t most_pixels = kMostPixels);

// These throw if that is too many pixels.
void limit_pixels(int64_t width, int64_t height, int64_t most_pixels);
Tensor blank_image(int64_t width, int64_t height, int64_t most_pixels);

// These give nothing for a damaged file.
std::optional<Tensor> decode_jpeg(std::string_view bytes, int64_t most_pixels);
std::optional<Tensor> decode_pnm(std::string_view bytes, int64_t most_pixels);
std::optional<Tensor> decode_tiff(std::string_view bytes, int64_t most_pixels);
std::optional<Tensor> decode_webp(std::string_view bytes, int64_t most_pixels);

}  // namespace headrace::ops

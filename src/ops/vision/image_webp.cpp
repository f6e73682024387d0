#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "ops/vision/image_files.h"

namespace headrace::ops {

// The decoder of animations reads a still image as one frame. Only the first is taken.
std::optional<Tensor> decode_webp(std::string_view bytes, int64_t most_pixels) {
  const WebPData file{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  int width = 0, height = 0;
  if (WebPGetInfo(file.bytes, file.size, &width, &height) == 0) return std::nullopt;
  Tensor image = blank_image(width, height, most_pixels);

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&file, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      int64_t{canvas.canvas_width} != width || int64_t{canvas.canvas_height} != height ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    return std::nullopt;
  }
  auto* next = static_cast<uint8_t*>(image.data());
  for (int64_t i = 0; i < int64_t{width} * height; ++i) {
    next = std::copy_n(rgba + 4 * i, kImageChannels, next);
  }
  return image;
}

}  // namespace headrace::ops

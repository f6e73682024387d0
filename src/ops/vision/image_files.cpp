#include "ops/vision/image_files.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "base/fail.h"

namespace {

/// stb_image allocates what a PNG's chunk claims to hold, and inflates as much as it is given.
thread_local size_t largest_block = 0;

}  // namespace

// Not for JPEG, whose reader trusts a file's Huffman tables.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_BMP
#define STBI_ONLY_PNG
// A damaged file leaves pixels unwritten, which must not show what the memory held before.
#define STBI_MALLOC(size) (std::cmp_greater(size, largest_block) ? nullptr : std::calloc(1, size))
#define STBI_REALLOC(old, size) \
  (std::cmp_greater(size, largest_block) ? nullptr : std::realloc(old, size))
#define STBI_FREE std::free
#include <stb/stb_image.h>

namespace headrace::ops {
namespace {

/// stb_image would read black pixels past the end.
bool is_cut_bitmap(std::string_view file, int64_t width, int64_t height) {
  const auto field = [&]<class T>(size_t offset, T value) -> int64_t {
    if (offset + sizeof value <= file.size()) std::memcpy(&value, &file[offset], sizeof value);
    return value;
  };
  constexpr int kOldestHeader = 12;
  const int64_t bits = field(field(14, uint32_t{}) == kOldestHeader ? 24 : 28, uint16_t{});
  return field(10, uint32_t{}) + (width * bits + 7) / 8 * std::abs(height) > std::ssize(file);
}

std::optional<Tensor> decode_png_or_bmp(std::string_view file, int64_t most_pixels) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(std::min<size_t>(file.size(), INT_MAX));
  int width = 0, height = 0;
  const bool is_image = stbi_info_from_memory(bytes, size, &width, &height, nullptr) != 0;
  if (!is_image || width <= 0 || height == 0 || height == INT_MIN) return std::nullopt;
  limit_pixels(width, height, most_pixels);
  // A pixel takes up to 8 bytes and a row 1 more, and buffers grow by doubling from 4 kB.
  largest_block = 2 * (file.size() + 9 * std::abs(int64_t{width} * height) + 4096);
  if (file.starts_with("BM") && is_cut_bitmap(file, width, height)) return std::nullopt;
  const std::shared_ptr<void> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, nullptr, kImageChannels),
      stbi_image_free);
  if (!pixels) return std::nullopt;
  return Tensor(DType::u8, {height, width, kImageChannels}, pixels.get(), Device::cpu(), pixels);
}

std::optional<Tensor> refuse_jpeg_2000(std::string_view /*file*/, int64_t /*most_pixels*/) {
  fail(ErrorKind::unsupported,
       "JPEG 2000 is not supported, only BMP, JPEG, PNG, PNM, TIFF and WebP");
}

using Decoder = std::optional<Tensor> (*)(std::string_view file, int64_t most_pixels);

Decoder decoder_for(std::string_view file) {
  using namespace std::string_view_literals;
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, Decoder>>({
      {"\xff\xd8"sv, decode_jpeg},
      {"P"sv, decode_pnm},
      {"II"sv, decode_tiff},
      {"MM"sv, decode_tiff},
      {"RIFF"sv, decode_webp},
      {"\0\0\0\x0cjP"sv, refuse_jpeg_2000},
      {"\xff\x4f\xff\x51"sv, refuse_jpeg_2000},
  });
  for (const auto& [signature, decoder] : kSignatures) {
    if (file.starts_with(signature)) return decoder;
  }
  return decode_png_or_bmp;
}

}  // namespace

void limit_pixels(int64_t width, int64_t height, int64_t most_pixels) {
  if (height == 0 || width <= most_pixels / std::abs(height)) return;
  fail(ErrorKind::invalid_argument, "the image is {} by {}, which is more than {} pixels", width,
       height, most_pixels);
}

Tensor blank_image(int64_t width, int64_t height, int64_t most_pixels) {
  limit_pixels(width, height, most_pixels);
  return {DType::u8, {height, width, kImageChannels}};
}

Tensor decode_image(std::string_view file, int64_t most_pixels) {
  return decoder_for(file)(file, most_pixels).value_or(blank_image(0, 0, most_pixels));
}

}  // namespace headrace::ops

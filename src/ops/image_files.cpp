#include "ops/image_files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <memory>
#include <optional>

#include "base/fail.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
// A damaged file leaves pixels unwritten, which must not show what the memory held before.
#define STBI_MALLOC(size) std::calloc(1, size)
#define STBI_REALLOC std::realloc
#define STBI_FREE std::free
#include <stb/stb_image.h>

namespace headrace::ops {
namespace {

constexpr int64_t kMostPixels = 1 << 27;

Tensor no_image() { return {DType::u8, {0, 0, kImageChannels}}; }

void refuse_other_formats(std::string_view file) {
  using namespace std::string_view_literals;
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"II*\0"sv, "TIFF"},
      {"MM\0*"sv, "TIFF"},
      {"RIFF"sv, "WebP"},
      {"\0\0\0\x0cjP"sv, "JPEG 2000"},
      {"\xff\x4f\xff\x51"sv, "JPEG 2000"},
  });
  for (const auto& [signature, format] : kSignatures) {
    if (!file.starts_with(signature)) continue;
    fail(ErrorKind::unsupported, "{} is not supported, only BMP, JPEG, PNG and PNM", format);
  }
}

void limit_pixels(int64_t width, int64_t height) {
  if (std::abs(width * height) <= kMostPixels) return;
  fail(ErrorKind::invalid_argument, "the image is {} by {}, which is more than {} pixels", width,
       height, kMostPixels);
}

/// Netpbm's six formats. stb_image knows two, and overruns its buffer on 16-bit samples.
class PnmReader {
 public:
  static bool recognises(std::string_view file) {
    return file.size() > 2 && file[0] == 'P' && file[1] >= '1' && file[1] <= '6';
  }

  explicit PnmReader(std::string_view file)
      : rest_(file.substr(2)), content_(Content((file[1] - '1') % 3)), is_text_(file[1] <= '3') {}

  Tensor read() {
    const int64_t width = number().value_or(0), height = number().value_or(0);
    largest_ = content_ == Content::bits ? 1 : number().value_or(0);
    if (width == 0 || height == 0 || largest_ == 0 || largest_ > UINT16_MAX) return no_image();
    limit_pixels(width, height);
    take(1);  // The space that ends the header.

    Tensor image(DType::u8, {height, width, kImageChannels});
    const int copies = content_ == Content::colour ? 1 : kImageChannels;
    auto* next = static_cast<uint8_t*>(image.data());
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t i = 0; i < width * kImageChannels / copies; ++i) {
        const std::optional<int64_t> level = content_ == Content::bits ? bit(i) : sample();
        if (!level || *level > largest_) return no_image();
        next = std::fill_n(next, copies, (*level * UINT8_MAX + largest_ / 2) / largest_);
      }
    }
    return image;
  }

 private:
  enum class Content : uint8_t { bits, grey, colour };

  /// A big-endian integer.
  std::optional<int64_t> take(size_t bytes) {
    if (rest_.size() < bytes) return std::nullopt;
    int64_t value = 0;
    for (const char byte : rest_.substr(0, bytes)) value = value << 8 | static_cast<uint8_t>(byte);
    rest_.remove_prefix(bytes);
    return value;
  }

  std::optional<int64_t> number(size_t most_digits = 9) {
    const auto skip_to = [&](size_t place) { rest_.remove_prefix(std::min(place, rest_.size())); };
    while (skip_to(rest_.find_first_not_of(" \t\n\v\f\r")), rest_.starts_with('#'))
      skip_to(rest_.find_first_of("\n\r"));
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc()) return std::nullopt;
    skip_to(end - digits.begin());
    return value;
  }

  std::optional<int64_t> sample() { return is_text_ ? number() : take(largest_ > 255 ? 2 : 1); }

  /// A set bit is black, and each row starts a byte.
  std::optional<int64_t> bit(int64_t column) {
    if (is_text_ || column % 8 == 0) bits_ = is_text_ ? number(1) : take(1);
    if (!bits_) return std::nullopt;
    return (is_text_ ? *bits_ : *bits_ >> (7 - column % 8) & 1) ^ 1;
  }

  std::string_view rest_;
  Content content_;
  bool is_text_;
  int64_t largest_ = 0;
  std::optional<int64_t> bits_;
};

Tensor decode_with_stb(std::string_view file) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(std::min<size_t>(file.size(), INT_MAX));
  int width = 0, height = 0;
  if (stbi_info_from_memory(bytes, size, &width, &height, nullptr) == 0) return no_image();
  limit_pixels(width, height);
  const std::shared_ptr<void> pixels(
      stbi_load_from_memory(bytes, size, &width, &height, nullptr, kImageChannels),
      stbi_image_free);
  if (!pixels) return no_image();
  return {DType::u8, {height, width, kImageChannels}, pixels.get(), Device::cpu(), pixels};
}

}  // namespace

Tensor decode_image(std::string_view file) {
  refuse_other_formats(file);
  return PnmReader::recognises(file) ? PnmReader(file).read() : decode_with_stb(file);
}

}  // namespace headrace::ops

// Netpbm's six formats. stb_image knows two, and overruns its buffer on 16-bit samples.
#include <algorithm>
#include <charconv>

#include "ops/vision/image_files.h"

namespace headrace::ops {
namespace {

class PnmReader {
 public:
  explicit PnmReader(std::string_view file)
      : rest_(file.substr(2)), content_(Content((file[1] - '1') % 3)), is_text_(file[1] <= '3') {}

  std::optional<Tensor> read(int64_t most_pixels) {
    const int64_t width = number().value_or(0), height = number().value_or(0);
    largest_ = content_ == Content::bits ? 1 : number().value_or(0);
    if (width == 0 || height == 0 || largest_ == 0 || largest_ > UINT16_MAX) return std::nullopt;
    take(1);  // The space that ends the header.

    Tensor image = blank_image(width, height, most_pixels);
    const int copies = content_ == Content::colour ? 1 : kImageChannels;
    auto* next = static_cast<uint8_t*>(image.data());
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t i = 0; i < width * kImageChannels / copies; ++i) {
        const std::optional<int64_t> level = content_ == Content::bits ? bit(i) : sample();
        if (!level || *level > largest_) return std::nullopt;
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

}  // namespace

std::optional<Tensor> decode_pnm(std::string_view bytes, int64_t most_pixels) {
  if (bytes.size() < 2 || bytes[1] < '1' || bytes[1] > '6') return std::nullopt;
  return PnmReader(bytes).read(most_pixels);
}

}  // namespace headrace::ops

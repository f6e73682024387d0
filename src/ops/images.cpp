// ImageDecoder, for the formats that stb_image reads.
#include <array>
#include <climits>
#include <memory>

#include "base/elements.h"
#include "ops/operators.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_PNM
#include <stb/stb_image.h>

namespace headrace::ops {
namespace {

constexpr int kChannels = 3;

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

// What is no image gives an empty one, as the specification says.
Tensors decode(std::span<const Tensor> inputs, StepContext& /*context*/) {
  const std::span<const uint8_t> file = inputs[0].elements<const uint8_t>();
  refuse_other_formats({reinterpret_cast<const char*>(file.data()), file.size()});
  int width = 0, height = 0;
  const auto size = static_cast<int>(std::min<size_t>(file.size(), INT_MAX));
  const std::shared_ptr<void> pixels(
      stbi_load_from_memory(file.data(), size, &width, &height, nullptr, kChannels),
      stbi_image_free);
  if (!pixels) return {Tensor(DType::u8, {0, 0, kChannels})};
  return {Tensor(DType::u8, {height, width, kChannels}, pixels.get(), Device::cpu(), pixels)};
}

Value lower_image_decoder(const Node& node) {
  const auto format = node.choice_attr("pixel_format", {"RGB", "BGR", "Grayscale"});
  const Value rgb = node.run({decode}, {node.input(0, DType::u8)}).front();
  if (format != "Grayscale") return format == "RGB" ? rgb : reverse(rgb, 2);
  // ITU-R BT.601's luma, in 16-bit fixed point.
  const Value weights =
      ir::constant(from_integers(DType::i32, {kChannels}, Integers{19595, 38470, 7471}));
  return cast((sum(cast(rgb, DType::i32) * weights, {2}) + 32768) / 65536, DType::u8);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ImageDecoder", lower_image_decoder, 1, "pixel_format"},
});

}  // namespace

std::span<const Operator> image_operators() { return kOperators; }

}  // namespace headrace::ops

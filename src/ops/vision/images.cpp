#include <array>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/vision/image_files.h"

namespace headrace::ops {
namespace {

Tensors decode(std::span<const Tensor> inputs, StepContext& context) {
  const std::string_view file(static_cast<const char*>(inputs[0].data()), inputs[0].byte_count());
  const Tensor image = decode_image(file);
  if (image.element_count() == 0) {
    context.note_mishap(
        text("the image could not be decoded, and so has no pixels: its {} bytes are damaged, or "
             "are no BMP, JPEG, PNG, PNM, TIFF or WebP file",
             file.size()));
  }
  return {image};
}

Value lower_image_decoder(const Node& node) {
  const auto format = node.choice_attr("pixel_format", {"RGB", "BGR", "Grayscale"});
  const Value rgb = node.run({decode}, {node.input(0, DType::u8)}).front();
  if (format != "Grayscale") return format == "RGB" ? rgb : reverse(rgb, 2);
  // ITU-R BT.601's luma, in 16-bit fixed point.
  const Value weights =
      ir::constant(from_integers(DType::i32, {kImageChannels}, Integers{19595, 38470, 7471}));
  return cast((sum(cast(rgb, DType::i32) * weights, {2}) + 32768) / 65536, DType::u8);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ImageDecoder", lower_image_decoder, 1, "pixel_format"},
});

}  // namespace

std::span<const Operator> image_operators() { return kOperators; }

}  // namespace headrace::ops

#include "ir/window.h"

namespace headrace::ir {

WindowGeometry::WindowGeometry(const Window& window, std::span<const int64_t> input_shape,
                               std::span<const int64_t> output_shape, SymbolValues symbols)
    : batch(input_shape.front()),
      input_channels(input_shape.back()),
      output_channels(output_shape.back()) {
  const size_t rank = window.size.size();
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = 3 - rank + i;
    input[axis] = input_shape[1 + i];
    output[axis] = output_shape[1 + i];
    size[axis] = window.size[i];
    strides[axis] = window.strides[i];
    dilations[axis] = window.dilations[i];
    pads[axis] = window.pads[i].evaluate(symbols);
  }
}

int64_t WindowGeometry::source_pixel(int64_t output_pixel, int64_t tap) const {
  int64_t pixel = 0, pixels_within = 1;
  for (size_t axis = 3; axis-- > 0;) {
    const int64_t position = output_pixel % output[axis] * strides[axis] +
                             tap % size[axis] * dilations[axis] - pads[axis];
    if (position < 0 || position >= input[axis]) return -1;
    pixel += position * pixels_within;
    pixels_within *= input[axis];
    output_pixel /= output[axis];
    tap /= size[axis];
  }
  return output_pixel * pixels_within + pixel;
}

}  // namespace headrace::ir

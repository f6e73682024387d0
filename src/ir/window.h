#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "ir/primitive.h"

namespace headrace::ir {

/// A window for the sizes of one call, as depth, height and width. Missing axes have size 1.
struct WindowGeometry {
  using Triple = std::array<int64_t, 3>;

  int64_t batch = 0;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  Triple input{1, 1, 1};
  Triple output{1, 1, 1};
  Triple size{1, 1, 1};
  Triple strides{1, 1, 1};
  Triple dilations{1, 1, 1};
  Triple pads{0, 0, 0};

  WindowGeometry(const Window& window, std::span<const int64_t> input_shape,
                 std::span<const int64_t> output_shape, SymbolValues symbols);

  int64_t taps() const { return size[0] * size[1] * size[2]; }
  int64_t output_pixels() const { return batch * output[0] * output[1] * output[2]; }

  /// The input pixel that `tap` of an output pixel reads, or -1 in the padding. Pixels are
  /// numbered across the batch.
  int64_t source_pixel(int64_t output_pixel, int64_t tap) const;
};

}  // namespace headrace::ir

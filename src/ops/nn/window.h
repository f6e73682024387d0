// The attributes that convolutions and pools share.
#pragma once

#include <string_view>

#include "ops/vocabulary.h"

namespace headrace::ops {

/// A window laid over an input.
struct PlacedWindow {
  ir::Window window;
  Shape pads_after;
  Shape positions;  ///< How many there are along each spatial axis.
};

/// The sizes after the batch and channel axes. Throws unless there are any.
Shape spatial_shape(const Value& x);

/// An attribute of `count` numbers, none below `lowest`, which is also their default.
Integers window_attr(const Node& node, std::string_view name, size_t count, int64_t lowest);

/// The size of the window that a convolution's `weights` hold.
Integers kernel_size(const Node& node, const Value& weights);

/// A window of `size` with the node's strides and dilations, and no pads yet.
ir::Window read_window(const Node& node, const Integers& size);

/// How many input positions the window reaches across.
int64_t span_of(const ir::Window& window, size_t axis);

std::string_view auto_pad(const Node& node);
/// Before each axis, then after each. They apply unless `auto_pad` is one of the SAME modes.
Integers explicit_pads(const Node& node, size_t rank);

/// Lays the node's window over `input`, a spatial shape.
PlacedWindow place_window(const Node& node, const Shape& input, const Integers& size);

/// The input position that each tap of each window reads along one axis: `[positions, taps]`.
Value tap_positions(const PlacedWindow& placed, size_t axis);

/// The same for every window and tap, over all axes: `[positions, taps]`.
Value tap_coordinates(const PlacedWindow& placed, int axis);

/// The pixel of `input` that each tap of each window reads, numbered in row-major order:
/// `[positions, taps]`. A tap in the padding gets the number of pixels.
Value tap_pixels(const PlacedWindow& placed, const Shape& input);

}  // namespace headrace::ops

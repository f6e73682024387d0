// Operators that exporters took from com.microsoft until ONNX had its own.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_expand_dims(const Node& node) { return lower_as("Unsqueeze", node); }
Value lower_gather_nd(const Node& node) { return lower_as("GatherND", node); }
Value lower_grid_sample(const Node& node) { return lower_as("GridSample", node); }
Value lower_trilu(const Node& node) { return lower_as("Trilu", node); }

Value lower_range(const Node& node) {
  const Value& start = node.input(0);
  const Value delta = node.has_input(2) ? node.input(2) : like(start, 1);
  return lower_as("Range", node.with_inputs({start, node.input(1), delta}));
}

/// Where the rows or the columns of every crop lie in its image, as `[crops, rows, columns, 1]`.
struct CropAxis {
  Value position;  ///< 0 where it is outside.
  Value is_inside;
};

// A box is the top, left, bottom and right, with 0 and 1 at the centres of the outer pixels.
CropAxis crop_axis(const Value& boxes, int axis, const Dim& size, const Dim& count) {
  const Value start = with_rank(slice(boxes, 1, axis, 1), 4);
  const Value end = with_rank(slice(boxes, 1, axis + 2, 1), 4);
  const Value last = size_like(boxes, size - 1), gaps = size_like(boxes, count - 1);
  const Value index = cast(iota_along(1 + axis, 4, count), boxes.dtype());
  Value at = start * last + index * ((end - start) * last / gaps);
  // Rounding must not push the last sample off the image, and a lone one lies in the middle.
  at = select(equal(index, gaps), select(gaps > 0, end, (start + end) * 0.5) * last, at);
  const Value is_inside = (like(at, 0) <= at) & (at <= last);
  return {select(is_inside, at, like(at, 0)), is_inside};
}

// TensorFlow's operator of that name, with channels first.
Value lower_crop_and_resize(const Node& node) {
  const Value &x = node.input(0), &images = node.input(2);
  const Value boxes = widened(node.input(1));
  require_rank(x, "the input", 4, 4);
  require_rank(images, "the batch indices", 1, 1);
  require_shape(boxes, "the rois", {images.dim(0), 4});
  require_shape(node.input(3), "the crop size", {2});
  const Shape size = checked_shape(node.sizes(node.input(3)));
  const CropAxis rows = crop_axis(boxes, 0, x.dim(2), size[0]);
  const CropAxis columns = crop_axis(boxes, 1, x.dim(3), size[1]);

  const bool interpolates = node.choice_attr("mode", {"bilinear", "nearest"}) == "bilinear";
  const Value exact = select(iota_along(3, 4, 2) < 1, rows.position, columns.position);
  const Value points = merge_axes(interpolates ? exact : floor(exact + 0.5), 1, 3);
  const ir::Sample how{ir::Sample::Filter::linear, ir::Sample::Padding::border,
                       /*skips_zero_weights=*/true};
  const Value pixels = channels_last(is_float(x.dtype()) ? x : as_reals(x));
  const Value y = split_axis(sample(how, pixels, points, images), 1, size);
  const Value outside = like(y, node.float_attr("extrapolation_value", 0));
  return channels_first(cast(select(rows.is_inside & columns.is_inside, y, outside), x.dtype()));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.CropAndResize", lower_crop_and_resize, 4, "extrapolation_value mode"},
    {"com.microsoft.ExpandDims", lower_expand_dims, 2},
    {"com.microsoft.GatherND", lower_gather_nd, 2},
    {"com.microsoft.GridSample", lower_grid_sample, 2, "align_corners mode padding_mode"},
    {"com.microsoft.Range", lower_range, 3},
    {"com.microsoft.Trilu", lower_trilu, 2, "upper"},
});

}  // namespace

std::span<const Operator> microsoft_forerunner_operators() { return kOperators; }

}  // namespace headrace::ops

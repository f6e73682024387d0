// Reading an image at coordinates that are data.
#include <algorithm>
#include <array>

#include "ops/families.h"
#include "ops/nn/window.h"

namespace headrace::ops {
namespace {

Value as_floats(const Value& x) { return is_float(x.dtype()) ? x : as_reals(x); }

ir::Sample grid_sampling(const Node& node) {
  using enum ir::Sample::Filter;
  using enum ir::Sample::Padding;
  const auto mode = node.choice_attr("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const auto padding = node.choice_attr("padding_mode", {"zeros", "border", "reflection"});
  ir::Sample how{.filter = linear, .padding = padding == "zeros" ? zeros : border};
  if (mode == "nearest") how.filter = nearest;
  if (mode.ends_with("cubic")) how.filter = cubic;
  if (padding == "reflection")
    how.padding = node.flag_attr("align_corners") ? mirrors_on_centres : mirrors_on_edges;
  return how;
}

Value lower_grid_sample(const Node& node) {
  const Value& x = node.input(0);
  const Value given = widened(node.input(1));
  require_rank(x, "the input", 3, 5);
  const int rank = x.rank() - 2;
  if (given.rank() != x.rank() || given.dim(-1) != rank || given.dim(0) != x.dim(0)) {
    fail(ErrorKind::invalid_argument, "a grid of shape {} does not fit an input of shape {}",
         given.shape(), x.shape());
  }
  // The grid lists the last axis first, and runs from -1 to 1 along each.
  const Value grid = slice(merge_axes(given, 1, rank + 1), 2, rank - 1, rank, -1);
  const Value sizes = cast(ir::size_vector(spatial_shape(x)), grid.dtype());
  const Value points =
      node.flag_attr("align_corners") ? (grid + 1) / 2 * (sizes - 1) : ((grid + 1) * sizes - 1) / 2;
  const Value samples = sample(grid_sampling(node), channels_last(as_floats(x)), points);
  const Shape positions(given.shape().begin() + 1, given.shape().end() - 1);
  return channels_first(split_axis(cast(samples, x.dtype()), 1, positions));
}

Value lower_affine_grid(const Node& node) {
  const Value theta = widened(node.input(0));
  const Shape size = checked_shape(node.sizes(node.input(1)));
  const int rank = static_cast<int>(size.size()) - 2;
  if (rank < 1 || theta.shape() != Shape{size[0], rank, rank + 1}) {
    fail(ErrorKind::invalid_argument, "theta of shape {} does not fit the size {}", theta.shape(),
         size);
  }
  const auto column = [&](int index) {
    Shape shape(rank + 2, 1);
    shape.front() = size[0];
    shape.back() = rank;
    return reshape(slice(theta, 2, index, 1), shape);
  };
  Value grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& count = size[2 + axis];
    const Value twice = cast(iota_along(1 + axis, rank + 2, count), theta.dtype()) * 2;
    const Value from_zero = node.flag_attr("align_corners")
                                ? twice / size_like(theta, max(count - 1, 1))
                                : (twice + 1) / size_like(theta, count);
    grid = grid + (from_zero - 1) * column(rank - 1 - axis);
  }
  return cast(grid, node.input(0).dtype());
}

Value lower_roi_align(const Node& node) {
  const Value &x = node.input(0), &images = node.input(2);
  const Value rois = widened(node.input(1));
  require_rank(x, "the input", 4, 4);
  if (images.rank() != 1 || rois.shape() != Shape{images.dim(0), 4}) {
    fail(ErrorKind::invalid_argument, "rois of shape {} do not fit batch indices of shape {}",
         rois.shape(), images.shape());
  }
  const bool half_pixel =
      node.opset() >= 16 && node.choice_attr("coordinate_transformation_mode",
                                             {"half_pixel", "output_half_pixel"}) == "half_pixel";
  // A corner lists its column before its row.
  const auto corner = [&](int64_t row_at) {
    return unsqueeze(slice(rois, 1, row_at, 2, -1), 2) * node.float_attr("spatial_scale", 1) -
           (half_pixel ? 0.5 : 0);
  };
  const Value start = corner(1), extent = corner(3) - start;
  const int64_t rows = node.count_attr("output_height", 1),
                columns = node.count_attr("output_width", 1);
  const Value bins = cast(unsqueeze(ir::size_vector({rows, columns}), 1), rois.dtype());
  const Value bin = (half_pixel ? extent : maximum(extent, like(rois, 1))) / bins;
  const Value samples =
      node.int_attr("sampling_ratio", 0) == 0
          ? map(MapOp::ceil, {bin})
          : broadcast_to(size_like(rois, node.count_attr("sampling_ratio")), bin.shape());
  // ONNX's maximum is of the weighted corners, not of the interpolated samples.
  using enum ir::RegionPool::Method;
  const auto method = node.choice_attr("mode", {"avg", "max"}) == "avg" ? mean : largest_corner;
  const Value y = region_pool(method, channels_last(as_floats(x)),
                              ir::concat({start, bin, samples}, 2), images, rows, columns);
  return channels_first(cast(y, x.dtype()));
}

// The windows are sampled into `[batch, offset groups, positions, taps, channels]`, then
// multiplied. That is done a few taps at a time, since each takes as much memory as the image.
Value lower_deform_conv(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  require_rank(x, "the input", 3, 5);
  const Shape input = spatial_shape(x);
  const PlacedWindow placed = place_window(node, input, kernel_size(node, weights));
  const int64_t parts = node.count_attr("offset_group", 1), groups = node.count_attr("group", 1);
  const auto rank = static_cast<int>(input.size());
  const Shape window = to_dims(placed.window.size);
  const Dim taps = product(window);
  const Dim positions = product(placed.positions);
  const auto by_tap = [&](const Value& given, const Dim& depth) {
    Shape expected{x.dim(0), parts * taps * depth};
    expected.insert(expected.end(), placed.positions.begin(), placed.positions.end());
    const Value listed =
        reshape(broadcast_to(given, expected), {x.dim(0), parts, taps, depth, positions});
    return move_axis(listed, 4, 2);
  };
  const Value offsets = widened(by_tap(node.input(2), rank));
  Values regular;
  for (int axis = 0; axis < rank; ++axis)
    regular.push_back(unsqueeze(tap_coordinates(placed, axis), 2));
  const Value points = cast(concat(regular, 2), offsets.dtype()) + offsets;

  const Dim channels = divide_evenly(x.dim(1), parts, "the number of channels");
  const Value images = channels_last(merge_axes(split_axis(x, 1, {parts, channels}), 0, 2));
  const Value mask = node.optional_input(4);
  const Dim depth = divide_evenly(x.dim(1), groups, "the number of channels");
  const Dim filters = divide_evenly(weights.dim(0), groups, "the number of filters");
  if (weights.dim(1) != depth) {
    fail(ErrorKind::invalid_argument, "the input has {} channels but the weights expect {}",
         x.dim(1), weights.dim(1) * groups);
  }
  const Dim pixels = x.dim(0) * positions;
  const Value matrices = permute(reshape(weights, {groups, filters, depth, taps}), {0, 3, 2, 1});
  const auto convolved = [&](int64_t first, int64_t count) {
    const ir::Sample how{ir::Sample::Filter::linear, ir::Sample::Padding::zeros};
    const Value own =
        reshape(slice(points, 3, first, count), {images.dim(0), positions * count, rank});
    Value samples =
        reshape(sample(how, images, own), {x.dim(0), parts, positions, count, channels});
    if (mask) samples = samples * slice(by_tap(mask, 1), 3, first, count);
    const Value windows = reshape(move_axis(samples, 1, 3), {pixels, count, groups, depth});
    return widened(matmul(merge_axes(move_axis(windows, 2, 0), 2, 4),
                          merge_axes(slice(matrices, 1, first, count), 1, 3)));
  };
  constexpr int64_t kFewestTapsAtOnce = 3, kMostTurns = 16;
  const int64_t all = taps.sample(),
                at_once = std::max(kFewestTapsAtOnce, (all + kMostTurns - 1) / kMostTurns);
  Value y;
  for (int64_t first = 0; first < all; first += at_once)
    y = plus_optional(convolved(first, std::min(at_once, all - first)), y);
  y = cast(y, x.dtype());
  Shape shape = placed.positions;
  shape.insert(shape.begin(), x.dim(0));
  const Value image = channels_first(split_axis(merge_axes(move_axis(y, 0, 1), 1, 3), 0, shape));
  return node.optional_input(3) ? image + per_channel(node.input(3), image) : image;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"AffineGrid", lower_affine_grid, 2, "align_corners"},
    {"DeformConv", lower_deform_conv, 5, "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", lower_grid_sample, 2, "align_corners mode padding_mode"},
    {"RoiAlign", lower_roi_align, 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
});

}  // namespace

std::span<const Operator> sampling_operators() { return kOperators; }

}  // namespace headrace::ops

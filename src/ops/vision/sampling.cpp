// Reading an image at coordinates that are data.
#include "ops/vision/sampling.h"

#include <array>

#include "ops/families.h"
#include "ops/nn/window.h"

namespace headrace::ops {
namespace {

/// A position along one axis that a sample reads, and how much it counts.
struct Tap {
  Value position;
  Value weight;
  Value is_inside;
};

using Taps = std::vector<Tap>;

/// The weighted sum over every combination of one tap for each axis. `image` is
/// `[outer..., indexed...]`, and `chosen` has a tap for each axis so far.
Value interpolate(const Value& image, const std::vector<Taps>& axes, Values chosen = {}) {
  if (chosen.size() == axes.size()) return as_reals(gather(image, chosen));
  const Taps& taps = axes[chosen.size()];
  chosen.emplace_back();
  Value total;
  for (const Tap& tap : taps) {
    chosen.back() = tap.position;
    Value term = interpolate(image, axes, chosen);
    term = select(tap.is_inside, term * cast(tap.weight, term.dtype()), like(term, 0));
    total = total ? total + term : term;
  }
  return total;
}

Tap padded_tap(const Node& node, const Value& coordinate, const Value& weight, const Dim& size) {
  const auto padding = node.choice_attr("padding_mode", {"zeros", "border", "reflection"});
  const Value position = cast(coordinate, DType::i64);
  const Value last = ir::size_scalar(size - 1);
  const Value always = ir::scalar(1, DType::boolean);
  if (padding == "reflection") {
    // The mirrors stand on the outer pixels' centres, or on their edges.
    const bool on_centres = node.flag_attr("align_corners");
    const Value period = on_centres ? last * 2 : last * 2 + 2;
    const Value phase = floor_mod(position, period);
    return {minimum(phase, period - phase - (on_centres ? 0 : 1)), weight, always};
  }
  const Value nearest = clamp(position, like(last, 0), last);
  return {nearest, weight, padding == "zeros" ? equal(position, nearest) : always};
}

/// `grid` runs from -1 to 1 along an axis of `size`.
Taps grid_taps(const Node& node, const Value& grid, const Dim& size) {
  // Further out, adjacent taps would round to one position, and each get all the weight.
  constexpr double kFarOutside = 1 << 22;
  const Value exact = node.flag_attr("align_corners")
                          ? (grid + 1) / 2 * size_like(grid, size - 1)
                          : ((grid + 1) * size_like(grid, size) - 1) / 2;
  const Value x = clamp(exact, like(grid, -kFarOutside), size_like(grid, size) + kFarOutside);
  const auto mode = node.choice_attr("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode == "nearest") return {padded_tap(node, map(MapOp::round, {x}), like(x, 1), size)};
  const int reach = mode.ends_with("cubic") ? 2 : 1;
  Taps taps;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Value at = floor(x) + offset;
    taps.push_back(padded_tap(
        node, at, reach == 2 ? cubic_weight(at - x, -0.75) : linear_weight(at - x), size));
  }
  return taps;
}

Value lower_grid_sample(const Node& node) {
  const Value& x = node.input(0);
  const Value grid = widened(node.input(1));
  require_rank(x, "the input", 3, 5);
  const int rank = x.rank() - 2;
  if (grid.rank() != x.rank() || grid.dim(-1) != rank || grid.dim(0) != x.dim(0)) {
    fail(ErrorKind::invalid_argument, "a grid of shape {} does not fit an input of shape {}",
         grid.shape(), x.shape());
  }
  Value image = x;
  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    // The grid lists the last axis first.
    const Value coordinates = channels_first(slice(grid, rank + 1, rank - 1 - axis, 1));
    axes.push_back(grid_taps(node, coordinates, x.dim(2 + axis)));
    image = unsqueeze(image, 2);
  }
  return cast(interpolate(image, axes), x.dtype());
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

/// The samples of every region along one axis, as `[regions, rows, columns, samples, samples, 1]`.
struct RegionAxis {
  Taps taps;
  Value is_used;  ///< Regions differ in how many samples a bin has.
  Value count;
};

RegionAxis region_axis(const Node& node, int axis) {
  constexpr int kRank = 6;
  const Value rois = widened(node.input(1));
  const bool half_pixel =
      node.opset() >= 16 && node.choice_attr("coordinate_transformation_mode",
                                             {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int column) {
    return with_rank(slice(rois, 1, column, 1), kRank) * node.float_attr("spatial_scale", 1) -
           (half_pixel ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value extent = edge(3 - axis) - start;
  const int64_t bins = node.count_attr(axis == 0 ? "output_height" : "output_width", 1);
  const Value bin = (half_pixel ? extent : maximum(extent, like(rois, 1))) / size_like(rois, bins);
  const bool adaptive = node.int_attr("sampling_ratio", 0) == 0;
  const Value count =
      adaptive ? map(MapOp::ceil, {bin}) : size_like(rois, node.count_attr("sampling_ratio"));
  const Dim most =
      max(node.size(cast(reduce(ReduceOp::maximum, flattened(count), {0}), DType::i64)), 1);

  const Value sample = cast(iota_along(3 + axis, kRank, most), rois.dtype());
  const Value x =
      start +
      (cast(iota_along(1 + axis, kRank, bins), rois.dtype()) + (sample + 0.5) / count) * bin;
  const Dim& size = node.input(0).dim(2 + axis);
  const Value is_used = sample < count;
  const Value last = size_like(x, size - 1);
  const Value is_inside = is_used & ~(x < -1) & (x <= size_like(x, size));
  const Value at = select(is_inside, clamp(x, like(x, 0), last), like(x, 0));
  const Value below = floor(at);
  return {{{cast(below, DType::i64), 1 - (at - below), is_inside},
           {cast(minimum(below + 1, last), DType::i64), at - below, is_inside & (below < at)}},
          is_used,
          maximum(count, like(x, 1))};
}

/// The sum of `sample(row, column)` over the samples of each bin. A few are added one by one, so
/// that all of a region is one element-wise step.
template <class Sample>
Value sum_of_samples(const RegionAxis& rows, const RegionAxis& columns, const Sample& sample) {
  constexpr int64_t kMostUnrolled = 4;
  const Dim& high = rows.is_used.dim(3);
  const Dim& wide = columns.is_used.dim(4);
  const bool unrolls = (high * wide).is_constant() && high * wide <= kMostUnrolled;
  const auto one_by_one = [&](const Taps& taps, int axis, const Dim& count) {
    if (!unrolls) return taps;
    Taps single;
    for (int64_t i = 0; i < count.sample(); ++i) {
      const auto at = [&](const Value& x) { return slice(x, axis, i, 1); };
      for (const Tap& tap : taps)
        single.push_back({at(tap.position), at(tap.weight), at(tap.is_inside)});
    }
    return single;
  };
  Value total;
  for (const Tap& row : one_by_one(rows.taps, 3, high)) {
    for (const Tap& column : one_by_one(columns.taps, 4, wide)) {
      total = total ? total + sample(row, column) : sample(row, column);
    }
  }
  return sum(total, {3, 4});
}

// Channels come last, so that each sample reads a run of memory at one index.
Value lower_roi_align(const Node& node) {
  const Value& x = node.input(0);
  const Value& rois = node.input(1);
  const Value& images = node.input(2);
  require_rank(x, "the input", 4, 4);
  if (images.rank() != 1 || rois.shape() != Shape{images.dim(0), 4}) {
    fail(ErrorKind::invalid_argument, "rois of shape {} do not fit batch indices of shape {}",
         rois.shape(), images.shape());
  }
  const RegionAxis rows = region_axis(node, 0), columns = region_axis(node, 1);
  // A tap that does not count reads an added pixel of zeros, since a real one could hold a NaN.
  const Value table = as_matrix(channels_last(x), 3);
  const Value pixels = transposed(pad(table, 0, 0, 1, like(x, 0)));
  const Value zero_pixel = ir::size_scalar(table.dim(0));
  const Value image = with_rank(take(ir::iota(x.dim(0)), images, 0), 6);
  const auto sample = [&](const Tap& row, const Tap& column) {
    const Value pixel =
        (image * ir::size_scalar(x.dim(2)) + row.position) * ir::size_scalar(x.dim(3)) +
        column.position;
    const Value is_inside = row.is_inside & column.is_inside;
    const Value weight = select(is_inside, row.weight * column.weight, like(row.weight, 0));
    const Value channels = as_reals(gather(pixels, {select(is_inside, pixel, zero_pixel)}));
    return channels * cast(weight, channels.dtype());
  };
  const auto as_output = [&](const Value& bins) {
    return channels_first(cast(squeeze_all(bins, {3, 4}), x.dtype()));
  };
  if (node.choice_attr("mode", {"avg", "max"}) == "avg") {
    return as_output(sum_of_samples(rows, columns, sample) / (rows.count * columns.count));
  }
  // ONNX takes the largest weighted corner, not the largest interpolated sample.
  Value highest;
  for (const Tap& row : rows.taps) {
    for (const Tap& column : columns.taps)
      highest = highest ? maximum(highest, sample(row, column)) : sample(row, column);
  }
  highest = select(rows.is_used & columns.is_used, highest, like(highest, -kInfinity));
  highest = reduce(ReduceOp::maximum, highest, {3, 4});
  return as_output(select(equal(highest, like(highest, -kInfinity)), like(highest, 0), highest));
}

/// Linear taps at `x`, along an axis of `size` with zeros around it.
Taps zero_padded_taps(const Value& x, const Dim& size) {
  Taps taps;
  for (const Value& at : {floor(x), floor(x) + 1}) {
    const Value position = cast(at, DType::i64);
    const Value nearest = clamp(position, like(position, 0), ir::size_scalar(size - 1));
    taps.push_back({nearest, linear_weight(at - x), equal(position, nearest)});
  }
  return taps;
}

// The windows are sampled into `[batch, offset groups, channels, taps, positions]`, then
// multiplied.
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
    return reshape(broadcast_to(widened(given), expected),
                   {x.dim(0), parts, 1, taps, depth, positions});
  };
  const Value offsets = by_tap(node.input(2), rank);
  std::vector<Taps> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const Value regular = cast(transposed(tap_coordinates(placed, axis)), offsets.dtype());
    axes.push_back(zero_padded_taps(regular + squeeze(slice(offsets, 4, axis, 1), 4), input[axis]));
  }
  const Dim channels = divide_evenly(x.dim(1), parts, "the number of channels");
  Value samples = interpolate(split_axis(x, 1, {parts, channels, 1, 1}), axes);
  if (const Value mask = node.optional_input(4)) samples = samples * squeeze(by_tap(mask, 1), 4);

  const Dim depth = divide_evenly(x.dim(1), groups, "the number of channels") * taps;
  const Dim filters = divide_evenly(weights.dim(0), groups, "the number of filters");
  const Value y = matmul(split_axis(as_matrix(weights, 1), 0, {groups, filters}),
                         reshape(cast(samples, x.dtype()), {x.dim(0), groups, depth, positions}));
  const Value image = split_axis(merge_axes(y, 1, 3), 2, placed.positions);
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

Value linear_weight(const Value& distance) { return maximum(1 - abs(distance), like(distance, 0)); }

Value cubic_weight(const Value& distance, double a) {
  const Value d = minimum(abs(distance), like(distance, 2));
  return select(d < 1, (d * (a + 2) - (a + 3)) * d * d + 1, (d - 1) * (d - 2) * (d - 2) * a);
}

std::span<const Operator> sampling_operators() { return kOperators; }

}  // namespace headrace::ops

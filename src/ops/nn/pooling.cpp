// Pools, and the operators that undo them.
#include <array>

#include "ops/families.h"
#include "ops/nn/window.h"

namespace headrace::ops {
namespace {

PlacedWindow place_pool(const Node& node) {
  return place_window(node, spatial_shape(node.input(0)), node.attr<Integers>("kernel_shape"));
}

Value pooled(ReduceOp op, const Value& x, const PlacedWindow& placed) {
  // A few channels are mostly a photograph's, which is not worth transposing for them.
  constexpr int64_t kMostPlanes = 3;
  if (!provably_at_most(x.dim(1), kMostPlanes))
    return channels_first(pool(op, channels_last(x), placed.window, placed.positions));
  const Value planes = with_rank(merge_axes(x, 0, 2), x.rank());
  const Value y = squeeze(pool(op, planes, placed.window, placed.positions), x.rank() - 1);
  return split_axis(y, 0, {x.dim(0), x.dim(1)});
}

/// The first place in `x`, counted through the whole tensor, where each window has its maximum.
Value maximum_indices(const Node& node, const PlacedWindow& placed, const Value& maxima) {
  const Value& x = node.input(0);
  const Shape input = spatial_shape(x);
  const Value last = ir::size_scalar(product(input) - 1);
  // A tap in the padding repeats the first of its window that is not.
  const Value taps = transposed(tap_pixels(placed, input));
  const Value pixels =
      select(last < taps, minimum(reduce(ReduceOp::minimum, taps, {0}), last), taps);
  const Value seen = take(as_matrix(x, 2), pixels, 1);
  Value is_maximum = equal(seen, unsqueeze(as_matrix(maxima, 2), 1));
  if (is_float(x.dtype())) is_maximum = is_maximum | map(MapOp::is_nan, {seen});
  Value pixel = reduce(ReduceOp::minimum, select(is_maximum, pixels, last), {1});
  if (node.flag_attr("storage_order")) {
    const Axes axes = axis_range(0, x.rank() - 2);
    const Value by_column = reshape(ir::iota(product(input)), {input.rbegin(), input.rend()});
    pixel = take(flattened(permute(by_column, {axes.rbegin(), axes.rend()})), pixel, 0);
  }
  return reshape(iota_along(0, 3, pixel.dim(0)) * (last + 1) + pixel, maxima.shape());
}

Values lower_max_pool(const Node& node) {
  const PlacedWindow placed = place_pool(node);
  const Value maxima = pooled(ReduceOp::maximum, node.input(0), placed);
  return {maxima, node.wants_output(1) ? maximum_indices(node, placed, maxima) : Value()};
}

Shape unpooled_shape(const Node& node) {
  if (const Value given = node.optional_input(2)) return node.sizes(given);
  Shape shape = node.input(0).shape();
  const size_t rank = spatial_shape(node.input(0)).size();
  const ir::Window window = read_window(node, window_attr(node, "kernel_shape", rank, 1));
  const Integers pads = window_attr(node, "pads", 2 * rank, 0);
  for (size_t i = 0; i < rank; ++i) {
    shape[2 + i] =
        (shape[2 + i] - 1) * window.strides[i] + window.size[i] - pads[i] - pads[rank + i];
  }
  return shape;
}

Value lower_max_unpool(const Node& node) {
  const Value& x = node.input(0);
  const Shape shape = checked_shape(unpooled_shape(node));
  const Value rows = take(ir::iota(product(shape)), flattened(node.input(1)), 0);
  const Value zeros = filled({product(shape), 1}, 0, x.dtype());
  return reshape(scatter(zeros, rows, as_matrix(x, x.rank()), std::nullopt), shape);
}

/// Adds up overlapping windows along one spatial axis. `x` is `[outer, taps, others, windows,
/// inner]`, where `others` are the taps of later axes, and the result `[outer, size, others,
/// inner]`.
Value overlap_add(const Value& x, const PlacedWindow& placed, size_t axis, const Dim& size) {
  const ir::Window& window = placed.window;
  const int64_t taps = window.size[axis], stride = window.strides[axis];
  const auto number = [](const Dim& dim) { return ir::size_scalar(dim); };
  const Value padded = iota_along(0, 3, size) + number(window.pads[axis]);
  // Without dilation, only every stride-th tap can fall on a pixel.
  const Value tap =
      window.dilations[axis] > 1
          ? ir::iota(taps)
          : floor_mod(padded, number(stride)) + ir::iota(ceil_div(taps, stride)) * number(stride);
  const Value start = padded - tap * number(window.dilations[axis]), which = start / number(stride);
  const Value exists = (tap < number(taps)) & ~(start < 0) & equal(which * number(stride), start) &
                       (which < number(x.dim(3)));
  const Value line =
      (tap * number(x.dim(2)) + iota_along(1, 3, x.dim(2))) * number(x.dim(3)) + which;
  const Value lines = select(exists, line, like(line, 0));
  const Value weights = broadcast_to(cast(exists, accumulation_type(x.dtype())), lines.shape());
  const Value rows = merge_axes(x, 1, 4);
  const Value sums = resample(x.dim(4).is(1) ? squeeze(rows, 2) : rows, 1, merge_axes(lines, 0, 2),
                              merge_axes(weights, 0, 2));
  return reshape(sums, {x.dim(0), size, x.dim(2), x.dim(4)});
}

/// `given` is `[planes, taps * windows]`.
Value fold_floats(const Value& given, const PlacedWindow& placed, const Shape& image) {
  Value columns = given;
  const Shape taps = to_dims(placed.window.size);
  Dim outer = columns.dim(0);
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const auto later = [&](const Shape& dims) {
      return product(std::span(dims).subspan(axis + 1));
    };
    const Shape split{outer, taps[axis], later(taps), placed.positions[axis],
                      later(placed.positions)};
    columns = overlap_add(reshape(columns, split), placed, axis, image[axis]);
    outer = outer * image[axis];
  }
  return cast(columns, given.dtype());
}

/// The same for types that resampling would round. One more row takes what falls in the padding.
Value fold_exactly(const Value& columns, const PlacedWindow& placed, const Shape& image) {
  const Value pixels = flattened(transposed(tap_pixels(placed, image)));
  const Value zeros = filled({product(image) + 1, columns.dim(0)}, 0, columns.dtype());
  const Value sums = scatter(zeros, pixels, transposed(columns), ReduceOp::sum);
  return transposed(slice(sums, 0, 0, product(image)));
}

Value lower_col2im(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 3, 3);
  const Shape image = checked_shape(node.sizes(node.input(1)));
  if (image.empty()) fail(ErrorKind::invalid_argument, "the image has no axes");
  const PlacedWindow placed = place_window(node, image, node.integers(node.input(2)));
  const Dim taps = product(to_dims(placed.window.size)), blocks = product(placed.positions);
  Shape shape{x.dim(0), divide_evenly(x.dim(1), taps, "the number of rows")};
  if (x.dim(2) != blocks) {
    fail(ErrorKind::invalid_argument, "the input has {} blocks, but the image has {}", x.dim(2),
         blocks);
  }
  const Value columns = reshape(x, {product(shape), taps * blocks});
  shape.insert(shape.end(), image.begin(), image.end());
  const auto fold = is_float(x.dtype()) ? fold_floats : fold_exactly;
  return reshape(fold(columns, placed, image), shape);
}

/// How many taps of each window along `axis` read a position from `first` up to `last`.
Value taps_between(const PlacedWindow& placed, size_t axis, const Dim& first, const Dim& last) {
  const ir::Window& window = placed.window;
  const Dim reach = (placed.positions[axis] - 1) * window.strides[axis] + span_of(window, axis);
  if (provably_at_most(first, -window.pads[axis]) &&
      provably_at_most(reach - window.pads[axis], last)) {
    return ir::integer_scalar(window.size[axis]);
  }
  const Value position = tap_positions(placed, axis);
  const Value inside = (ir::size_scalar(first) <= position) & (position < ir::size_scalar(last));
  return flattened(sum(cast(inside, DType::i64), {1}));
}

Value lower_average_pool(const Node& node) {
  const Value& x = node.input(0);
  const PlacedWindow placed = place_pool(node);
  const Shape input = spatial_shape(x);
  Value count = ir::integer_scalar(1);
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const Value taps = node.flag_attr("count_include_pad")
                           ? taps_between(placed, axis, -placed.window.pads[axis],
                                          input[axis] + placed.pads_after[axis])
                           : taps_between(placed, axis, 0, input[axis]);
    count = count * with_rank(taps, static_cast<int>(input.size() - axis));
  }
  const Value sums = widened(pooled(ReduceOp::sum, x, placed));
  return cast(sums / cast(count, sums.dtype()), x.dtype());
}

/// The p-norm, where `add_up` sums over each window.
template <class AddUp>
Value lp_norm(const Node& node, AddUp add_up) {
  const Value x = widened(node.input(0));
  const auto p = static_cast<double>(node.count_attr("p", 2));
  const Value sums = add_up(map(MapOp::power, {abs(x), like(x, p)}));
  return cast(map(MapOp::power, {sums, like(x, 1 / p)}), node.input(0).dtype());
}

Value lower_lp_pool(const Node& node) {
  return lp_norm(node, [&](const Value& x) { return pooled(ReduceOp::sum, x, place_pool(node)); });
}

Axes spatial_axes(const Node& node) {
  require_rank(node.input(0), "the input", 2);
  return axis_range(2, node.input(0).rank());
}

Value lower_global_average_pool(const Node& node) {
  return mean(node.input(0), spatial_axes(node));
}

Value lower_global_max_pool(const Node& node) {
  return reduce(ReduceOp::maximum, node.input(0), spatial_axes(node));
}

Value lower_global_lp_pool(const Node& node) {
  return lp_norm(node, [&](const Value& x) { return sum(x, spatial_axes(node)); });
}

constexpr auto kOperators = std::to_array<Operator>({
    {"AveragePool", lower_average_pool, 1,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"Col2Im", lower_col2im, 3, "dilations pads strides"},
    {"GlobalAveragePool", lower_global_average_pool},
    {"GlobalLpPool", lower_global_lp_pool, 1, "p", 2},
    {"GlobalMaxPool", lower_global_max_pool},
    {"LpPool", lower_lp_pool, 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", 2},
    {"MaxPool", lower_max_pool, 1,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxUnpool", lower_max_unpool, 3, "kernel_shape pads strides"},
});

}  // namespace

std::span<const Operator> pooling_operators() { return kOperators; }

}  // namespace headrace::ops

// Pools.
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
  const Value pixels = tap_pixels(placed, input);
  const Value area = ir::size_scalar(product(input));
  const Value seen = take(as_matrix(x, 2), minimum(pixels, area - 1), 1);
  Value is_maximum = equal(seen, unsqueeze(as_matrix(maxima, 2), 2));
  if (is_float(x.dtype())) is_maximum = is_maximum | map(MapOp::is_nan, {seen});
  Value pixel = minimum(reduce(ReduceOp::minimum, select(is_maximum, pixels, area), {2}), area - 1);
  if (node.flag_attr("storage_order")) {
    const Axes axes = axis_range(0, x.rank() - 2);
    const Value by_column = reshape(ir::iota(product(input)), {input.rbegin(), input.rend()});
    pixel = take(flattened(permute(by_column, {axes.rbegin(), axes.rend()})), pixel, 0);
  }
  return reshape(iota_along(0, 3, pixel.dim(0)) * area + pixel, maxima.shape());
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

// Operators that read or change a shape and keep the elements.
#include <algorithm>
#include <array>

#include "lower/moves.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_shape(const Node& node) {
  const Shape& shape = node.any_input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto position = [&](std::string_view name, int64_t fallback) {
    const int64_t axis = node.int_attr(name, fallback);
    return shape.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto start = position("start", 0);
  return ir::size_vector({start, std::max(start, position("end", rank))});
}

Value lower_size(const Node& node) { return ir::size_scalar(node.any_input(0).element_count()); }

/// `shape` with its -1, if it has one, worked out, provided that the expressions alone show it to
/// hold `count` elements.
std::optional<Shape> provably_fitted(Shape shape, const Dim& count) {
  const auto free = std::ranges::find_if(shape, [](const Dim& size) { return size.is(-1); });
  if (free != shape.end()) *free = exact_div(count, -product(shape)).value_or(-1);
  const bool sizes = std::ranges::all_of(shape, [](auto& d) { return provably_at_most(0, d); });
  return sizes && same(product(shape), count) ? std::optional(shape) : std::nullopt;
}

Shape fitted(Shape shape, const Value& x) {
  const auto free = std::ranges::find(shape, Dim(-1));
  if (free == shape.end()) return shape;
  const Dim others = -product(shape);
  if (others <= 0 || floor_div(x.element_count(), others) * others != x.element_count()) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} to {}", x.shape(), shape);
  }
  *free = floor_div(x.element_count(), others);
  return shape;
}

// A size computed from the input's own sizes means itself even when it is 0, which keeps an empty
// batch an ordinary one. Any other 0 copies the input's size.
Value lower_reshape(const Node& node) {
  const Value& x = node.input(0);
  const Value given = node.attr_or_input("shape", 1);
  Shape shape = node.sizes(given ? given : node.input(1));
  const auto copy_sizes_where = [&](auto is_zero) {
    for (int axis = 0; axis < std::ssize(shape) && !node.flag_attr("allowzero"); ++axis) {
      if (is_zero(shape[axis])) shape[axis] = x.dim(axis);
    }
  };
  copy_sizes_where([](const Dim& size) { return size.is(0); });
  if (const auto proved = provably_fitted(shape, x.element_count())) {
    return reshape(x, checked_shape(*proved));
  }
  copy_sizes_where([](const Dim& size) { return size == 0; });
  return reshape(x, checked_shape(fitted(shape, x)));
}

Value lower_flatten(const Node& node) {
  const Value& x = node.input(0);
  const int64_t given = node.int_attr("axis", 1);
  const int axis = given == x.rank() ? x.rank() : resolve_axis(given, x.rank());
  return as_matrix(x, axis);
}

Value lower_squeeze(const Node& node) {
  const Value& x = node.input(0);
  const Value given = node.attr_or_input("axes", 1);
  Axes axes = given ? node.axis_set(given, x.rank()) : Axes{};
  if (axes.empty()) {
    axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int axis) { return x.dim(axis) != 1; });
  }
  return squeeze_all(x, axes);
}

Value lower_unsqueeze(const Node& node) {
  const Value listed = node.attr_or_input("axes", 1);
  const Value given = listed ? listed : node.input(1);
  Value x = node.input(0);
  Axes axes = node.axes(given, x.rank() + static_cast<int>(given.element_count().specialize()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = unsqueeze(x, axis);
  return x;
}

Value lower_transpose(const Node& node) {
  const Value& x = node.input(0);
  if (const Value order = node.vector_attr("perm")) {
    return permute(x, node.axes(order, x.rank()));
  }
  const Axes axes = axis_range(0, x.rank());
  return permute(x, {axes.rbegin(), axes.rend()});
}

Value lower_expand(const Node& node) {
  const Value& x = node.input(0);
  const Shape shape = checked_shape(node.sizes(node.input(1)));
  return broadcast_to(x, checked_shape(ir::broadcast_shapes(x.shape(), shape)));
}

Value lower_tile(const Node& node) {
  const Value& x = node.input(0);
  const Shape repeats = checked_shape(node.sizes(node.input(1)));
  if (std::ssize(repeats) != x.rank()) {
    fail(ErrorKind::invalid_argument, "the repeats {} do not fit shape {}", repeats, x.shape());
  }
  Shape once, repeated, result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    once.insert(once.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.dim(axis)});
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast_to(reshape(x, once), checked_shape(repeated)), result);
}

bool depth_comes_first(const Node& node) {
  return node.choice_attr("mode", {"DCR", "CRD"}) == "DCR";
}

Value lower_depth_to_space(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 4, 4);
  const int64_t block = node.count_attr("blocksize");
  const Dim channels = divide_evenly(x.dim(1), block * block, "the number of channels");
  const Value blocks =
      depth_comes_first(node)
          ? permute(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : permute(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return merge_axes(merge_axes(blocks, 4, 6), 2, 4);
}

Value lower_space_to_depth(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 4, 4);
  const int64_t block = node.count_attr("blocksize");
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), divide_evenly(x.dim(2), block, "the height"),
                                   block, divide_evenly(x.dim(3), block, "the width"), block});
  const Axes order = depth_comes_first(node) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return merge_axes(permute(blocks, order), 1, 4);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DepthToSpace", moving<lower_depth_to_space>, 1, "blocksize mode"},
    {"Expand", moving<lower_expand>, 2},
    {"Flatten", moving<lower_flatten>, 1, "axis"},
    {"Reshape", moving<lower_reshape>, 2, "allowzero shape"},
    {"Shape", lower_shape, 1, "start end"},
    {"Size", lower_size},
    {"SpaceToDepth", moving<lower_space_to_depth>, 1, "blocksize mode"},
    {"Squeeze", moving<lower_squeeze>, 2, "axes"},
    {"Tile", moving<lower_tile>, 2, "", 6},
    {"Transpose", moving<lower_transpose>, 1, "perm"},
    {"Unsqueeze", moving<lower_unsqueeze>, 2, "axes"},
});

}  // namespace

std::span<const Operator> shape_operators() { return kOperators; }

}  // namespace headrace::ops

#include "ops/nn/window.h"

#include <algorithm>

#include "lower/formulas.h"

namespace headrace::ops {
namespace {

void require_numbers(std::string_view name, const Integers& values, size_t count, int64_t lowest) {
  const auto in_range = [&](int64_t value) {
    return value >= lowest && value <= kLargestAttribute;
  };
  if (values.size() == count && std::ranges::all_of(values, in_range)) return;
  fail(ErrorKind::invalid_model, "{} is {}, but must be {} numbers from {} to {}", name, values,
       count, lowest, kLargestAttribute);
}

}  // namespace

Shape spatial_shape(const Value& x) {
  require_rank(x, "the input", 3);
  return {x.shape().begin() + 2, x.shape().end()};
}

Integers window_attr(const Node& node, std::string_view name, size_t count, int64_t lowest) {
  Integers values = node.find_attr<Integers>(name).value_or(Integers());
  if (values.empty()) values.assign(count, lowest);
  require_numbers(name, values, count, lowest);
  return values;
}

Integers kernel_size(const Node& node, const Value& weights) {
  require_rank(weights, "the weight", 3);
  Integers size;
  for (const Dim& extent : spatial_shape(weights)) size.push_back(extent.specialize());
  if (const auto stated = node.find_attr<Integers>("kernel_shape"); stated && *stated != size) {
    fail(ErrorKind::invalid_argument, "kernel_shape is {}, but the weights have shape {}", *stated,
         weights.shape());
  }
  return size;
}

ir::Window read_window(const Node& node, const Integers& size) {
  require_numbers("the kernel's shape", size, size.size(), 1);
  return {size,
          window_attr(node, "strides", size.size(), 1),
          window_attr(node, "dilations", size.size(), 1),
          {}};
}

int64_t span_of(const ir::Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilations[axis] + 1;
}

std::string_view auto_pad(const Node& node) {
  return node.choice_attr("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

Integers explicit_pads(const Node& node, size_t rank) {
  return auto_pad(node) == "VALID" ? Integers(2 * rank) : window_attr(node, "pads", 2 * rank, 0);
}

PlacedWindow place_window(const Node& node, const Shape& input, const Integers& size) {
  const size_t rank = input.size();
  if (size.size() != rank) {
    fail(ErrorKind::invalid_argument, "a kernel of shape {} does not fit the spatial shape {}",
         size, input);
  }
  PlacedWindow placed{read_window(node, size), {}, {}};
  const std::string_view mode = auto_pad(node);
  const Integers pads = explicit_pads(node, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t stride = placed.window.strides[axis];
    const int64_t span = span_of(placed.window, axis);
    Dim before = pads[axis];
    Dim after = pads[rank + axis], count;
    if (mode.starts_with("SAME")) {
      count = ceil_div(input[axis], stride);
      const Dim total = max((count - 1) * stride + span - input[axis], 0);
      before = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
    } else if (const Dim room = input[axis] + before + after - span; node.flag_attr("ceil_mode")) {
      // The last window must start before the padding at the end.
      count = min(ceil_div(room, stride) + 1, ceil_div(input[axis] + before, stride));
    } else {
      count = floor_div(room, stride) + 1;
    }
    if (count < 1 && (count < 0 || input[axis] != 0)) {
      fail(ErrorKind::invalid_argument, "a window that spans {} does not fit the spatial shape {}",
           span, input);
    }
    placed.window.pads.push_back(before);
    placed.pads_after.push_back(after);
    placed.positions.push_back(count);
  }
  return placed;
}

Value tap_positions(const PlacedWindow& placed, size_t axis) {
  const ir::Window& window = placed.window;
  return iota_along(0, 2, placed.positions[axis]) * ir::integer_scalar(window.strides[axis]) +
         ir::iota(window.size[axis]) * ir::integer_scalar(window.dilations[axis]) -
         ir::size_scalar(window.pads[axis]);
}

Value tap_coordinates(const PlacedWindow& placed, int axis) {
  const auto rank = static_cast<int>(placed.positions.size());
  Shape all = placed.positions;
  all.insert(all.end(), placed.window.size.begin(), placed.window.size.end());
  Shape varying(all.size(), 1);
  varying[axis] = all[axis];
  varying[rank + axis] = all[rank + axis];
  return as_matrix(broadcast_to(reshape(tap_positions(placed, axis), varying), all), rank);
}

Value tap_pixels(const PlacedWindow& placed, const Shape& input) {
  Value pixel = ir::integer_scalar(0);
  Value is_inside = ir::scalar(1, DType::boolean);
  for (int axis = 0; axis < std::ssize(input); ++axis) {
    const Value position = tap_coordinates(placed, axis);
    const Value size = ir::size_scalar(input[axis]);
    pixel = pixel * size + position;
    is_inside = is_inside & ~(position < 0) & (position < size);
  }
  return select(is_inside, pixel, ir::size_scalar(product(input)));
}

}  // namespace headrace::ops

// Convolutions.
#include "ops/nn/convolutions.h"

#include <array>

#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/nn/window.h"

namespace headrace::ops {
namespace {

/// `x` without the zeros that a Pad put around it, which become the window's pads.
Value absorb_padding(const Value& x, ir::Window& window) {
  const auto* joined = x.as<ir::Concat>();
  if (joined == nullptr || joined->axis < 2) return x;
  const bool before = uniform_number(x.inputs().front()) == 0;
  const bool after = uniform_number(x.inputs().back()) == 0;
  if (x.inputs().size() != 1 + size_t{before} + size_t{after}) return x;
  Dim& pad = window.pads[joined->axis - 2];
  if (before) pad = pad + x.input(0).dim(joined->axis);
  return absorb_padding(x.input(before ? 1 : 0), window);
}

/// The result in ONNX's order of axes, from one in NHWC.
Value with_bias(const Value& y, const Value& bias) {
  return channels_first(bias ? y + flattened(per_channel(bias, channels_first(y))) : y);
}

Value lower_conv(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  PlacedWindow placed = place_window(node, spatial_shape(x), kernel_size(node, weights));
  const Value inner = channels_last(absorb_padding(x, placed.window));
  return with_bias(conv(inner, channels_last(weights), placed.window, node.count_attr("group", 1),
                        placed.positions),
                   node.optional_input(2));
}

/// The part of one axis of a transposed convolution's whole result that the node asks for.
struct Crop {
  Dim start;
  Dim size;
};

Crop crop_of(const Node& node, const ir::Window& window, size_t axis, const Dim& length) {
  const size_t rank = window.size.size();
  const std::string_view mode = auto_pad(node);
  const Dim whole = (length - 1) * window.strides[axis] + span_of(window, axis) +
                    window_attr(node, "output_padding", rank, 0)[axis];
  const size_t stated = node.find_attr<Integers>("output_shape").value_or(Integers()).size();
  if (stated == 0 && !mode.starts_with("SAME")) {
    const Integers pads = explicit_pads(node, rank);
    return {pads[axis], whole - pads[axis] - pads[rank + axis]};
  }
  // Some exporters list the batch and the channels too.
  const size_t skipped = stated == rank + 2 ? 2 : 0;
  const Dim size = stated == 0
                       ? length * window.strides[axis]
                       : window_attr(node, "output_shape", skipped + rank, 0)[skipped + axis];
  const Dim excess = max(whole - size, 0);
  return {mode == "SAME_UPPER" ? floor_div(excess, 2) : ceil_div(excess, 2), size};
}

/// `[C, O / groups, window...]` as `[O * phases, taps..., C / groups]`: along an axis of stride s,
/// the result's positions r, r + s, r + 2s... are a plain convolution with every s-th weight.
Value weights_by_phase(Value weights, const ir::Window& window, int64_t groups) {
  const auto rank = static_cast<int>(window.size.size());
  const Value zero = like(weights, 0);
  for (int i = rank; i-- > 0;) {
    const int axis = 2 + i;
    const int64_t span = span_of(window, i);
    const int64_t stride = window.strides[i];
    const Value spaced =
        pad(unsqueeze(weights, axis + 1), axis + 1, 0, window.dilations[i] - 1, zero);
    const Dim taps = ceil_div(span, stride);
    weights = slice(merge_axes(spaced, axis, axis + 2), axis, 0, span);
    weights = pad(weights, axis, 0, taps * stride - span, zero);
    weights = reverse(split_axis(weights, axis, {taps, stride}), axis);
  }
  const Dim channels = divide_evenly(weights.dim(0), groups, "the number of channels");
  Axes order{0, 2};
  for (int i = 0; i < rank; ++i) order.push_back(4 + 2 * i);
  for (int i = 0; i < rank; ++i) order.push_back(3 + 2 * i);
  order.push_back(1);
  return merge_axes(permute(split_axis(weights, 0, {groups, channels}), order), 0, 2 + rank);
}

// One convolution computes every phase as further channels, which then move into space. Unlike
// spacing out the input, this multiplies no zeros.
Value lower_conv_transpose(const Node& node) {
  const Value& x = node.input(0);
  const int rank = x.rank() - 2;
  const Shape input = spatial_shape(x);
  require_rank(node.input(1), "the weight", x.rank(), x.rank());
  const ir::Window window = read_window(node, kernel_size(node, node.input(1)));
  const int64_t groups = node.count_attr("group", 1);
  const Value weights = weights_by_phase(node.input(1), window, groups);

  ir::Window dense{{}, Integers(rank, 1), Integers(rank, 1), {}};
  Shape positions, phases{node.input(1).dim(1) * groups};
  std::vector<Crop> crops;
  for (int i = 0; i < rank; ++i) {
    const Crop& crop = crops.emplace_back(crop_of(node, window, i, input[i]));
    const int64_t taps = weights.dim(1 + i).specialize();
    dense.size.push_back(taps);
    dense.pads.emplace_back(taps - 1);
    positions.push_back(
        max(input[i] + taps - 1, ceil_div(crop.start + crop.size, window.strides[i])));
    phases.emplace_back(window.strides[i]);
  }
  Value y = split_axis(conv(channels_last(x), weights, dense, groups, positions), rank + 1, phases);
  for (int i = 0; i < rank; ++i) y = move_axis(y, rank + 2 + i, 2 + 2 * i);
  for (int i = 0; i < rank; ++i) y = merge_axes(y, 1 + i, 3 + i);
  for (int i = 0; i < rank; ++i) y = slice(y, 1 + i, crops[i].start, checked_size(crops[i].size));
  return with_bias(y, node.optional_input(2));
}

Values lower_causal_conv(const Node& node) {
  const Value& x = node.input(0);
  const Value& weights = node.input(1);
  const Value state = node.optional_input(3);
  require_rank(x, "the input", 3, 3);
  require_rank(weights, "the weight", 3, 3);
  ir::Window window = read_window(node, kernel_size(node, weights));
  window.dilations = {node.count_attr("dilation", 1)};
  window.pads = {0};
  const Shape history{x.dim(0), x.dim(1), span_of(window, 0) - 1};
  if (state && state.shape() != history) {
    fail(ErrorKind::invalid_argument, "the state has shape {}, not {}", state.shape(), history);
  }
  const Value samples = ir::concat({state ? state : filled(history, 0, x.dtype()), x}, 2);
  Value y = with_bias(conv(channels_last(samples), channels_last(weights), window,
                           x.dim(1).specialize(), {x.dim(2)}),
                      node.optional_input(2));
  if (node.choice_attr("activation", {"none", "silu", "swish"}) != "none") {
    y = y * map(MapOp::sigmoid, {y});
  }
  return {y, slice(samples, 2, x.dim(2), history[2])};
}

Value lower_col2im(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 3, 3);
  Shape shape = checked_shape(node.sizes(node.input(1)));
  if (shape.empty()) fail(ErrorKind::invalid_argument, "the image has no axes");
  const Value pixels =
      transposed(tap_pixels(place_window(node, shape, node.integers(node.input(2))), shape));
  const Dim channels = divide_evenly(x.dim(1), pixels.dim(0), "the number of rows");
  if (x.dim(2) != pixels.dim(1)) {
    fail(ErrorKind::invalid_argument, "the input has {} blocks, but the image has {}", x.dim(2),
         pixels.dim(1));
  }
  const Value columns = transposed(reshape(x, {x.dim(0) * channels, pixels.element_count()}));
  // One more row takes what falls in the padding.
  const Value zeros = filled({product(shape) + 1, columns.dim(1)}, 0, x.dtype());
  const Value image =
      slice(scatter(zeros, flattened(pixels), columns, ReduceOp::sum), 0, 0, product(shape));
  shape.insert(shape.begin(), {x.dim(0), channels});
  return reshape(transposed(image), shape);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CausalConvWithState", lower_causal_conv, 4, "activation dilation"},
    {"Col2Im", lower_col2im, 3, "dilations pads strides"},
    {"Conv", lower_conv, 3, kConvAttributes},
    {"ConvTranspose", lower_conv_transpose, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
});

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace headrace::ops

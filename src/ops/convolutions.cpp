// Convolutions.
#include <array>

#include "ops/operators.h"
#include "ops/window.h"

namespace headrace::ops {
namespace {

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

/// The result in ONNX's order of axes, from one with its channels last.
Value with_bias(const Value& y, const Value& bias) {
  return channels_first(bias ? y + flattened(per_channel(bias, channels_first(y))) : y);
}

Value lower_conv(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  const Placement placed = place_window(node, spatial_shape(x), kernel_size(node, weights));
  return with_bias(conv(channels_last(x), channels_last(weights), placed.window,
                        node.count_attr("group", 1), placed.positions),
                   node.optional_input(2));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Conv", lower_conv, 3, "auto_pad dilations group kernel_shape pads strides"},
});

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace headrace::ops

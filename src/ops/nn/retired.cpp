// Experimental operators that ONNX dropped at opset 10. Converters from Caffe, Core ML and Keras
// wrote them, and ONNX Runtime still runs them.
#include <algorithm>
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// `kFormula` of input 0, computed in at least float32.
template <Value (*kFormula)(const Node&, const Value&)>
Value lower_on_floats(const Node& node) {
  const Value& x = node.input(0);
  if (!is_float(x.dtype())) {
    fail(ErrorKind::invalid_model, "the input is {}, but must hold floats", x.dtype());
  }
  return cast(kFormula(node, widened(x)), x.dtype());
}

Value affine(const Node& node, const Value& x) {
  return x * node.float_attr("alpha", 1) + node.float_attr("beta", 0);
}

Value scale(const Node& node, const Value& x) { return x * node.float_attr("scale", 1); }

Value scaled_tanh(const Node& node, const Value& x) {
  return map(MapOp::tanh, {x * node.attr<float>("beta")}) * node.attr<float>("alpha");
}

Value parametric_softplus(const Node& node, const Value& x) {
  return lower_as("Softplus", node.with_inputs({x * node.attr<float>("beta")})) *
         node.attr<float>("alpha");
}

Value image_scaler(const Node& node, const Value& x) {
  require_rank(x, "the input", 2);
  const auto bias = node.list_attr<float>("bias");
  if (bias.empty()) return scale(node, x);
  Tensor biases(DType::f32, {std::ssize(bias)});
  std::ranges::copy(bias, biases.elements<float>().begin());
  const Value offsets = cast(ir::constant(biases), x.dtype());
  require_shape(offsets, "the bias", {x.dim(1)});
  return scale(node, x) + per_channel(offsets, x);
}

// `border` is left, top, right and bottom. `scale` is a height and width, in place of the last two.
Value lower_crop(const Node& node) {
  Value x = node.input(0);
  require_rank(x, "the input", 4, 4);
  const auto border = node.attr<Integers>("border");
  const auto sizes = node.list_attr<int64_t>("scale");
  const auto is_size = [](int64_t size) { return size >= 0 && size <= kLargestAttribute; };
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2) ||
      !std::ranges::all_of(border, is_size) || !std::ranges::all_of(sizes, is_size)) {
    fail(ErrorKind::invalid_model, "border is {} and scale is {}, but they must be 4 and 2 sizes",
         border, sizes);
  }
  for (const int axis : {2, 3}) {
    const int64_t before = border[3 - axis], after = border[5 - axis];
    const Dim count = sizes.empty() ? x.dim(axis) - before - after : Dim(sizes[axis - 2]);
    if (count < 0 || count + before > x.dim(axis)) {
      fail(ErrorKind::invalid_argument, "border {} and scale {} do not fit an input of shape {}",
           border, sizes, node.input(0).shape());
    }
    x = slice(x, axis, before, count);
  }
  return x;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Affine", lower_on_floats<affine>, 1, "alpha beta *"},
    {"Crop", lower_crop, 1, "border scale *"},
    {"ImageScaler", lower_on_floats<image_scaler>, 1, "bias scale *"},
    {"ParametricSoftplus", lower_on_floats<parametric_softplus>, 1, "alpha beta *"},
    {"Scale", lower_on_floats<scale>, 1, "scale *"},
    {"ScaledTanh", lower_on_floats<scaled_tanh>, 1, "alpha beta *"},
});

}  // namespace

std::span<const Operator> retired_operators() { return kOperators; }

}  // namespace headrace::ops

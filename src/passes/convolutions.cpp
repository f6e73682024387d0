#include <algorithm>

#include "base/dtype.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

Value reshaped(const Value& x, const Shape& shape) {
  return apply(ir::Reshape{}, {x}, x.dtype(), shape);
}

// Where windows do not overlap, im2col is only a view: 1x1 convolutions and patch embeddings.
Value as_matmul(const Value& value, const ir::Window& window) {
  const Value &x = value.input(0), &weights = value.input(1);
  Shape split{x.dim(0)};
  ir::Axes outer{0}, inner;
  for (int i = 0; i < std::ssize(window.size); ++i) {
    const bool tiles = window.strides[i] == window.size[i] && window.dilations[i] == 1 &&
                       window.pads[i].is(0) &&
                       same(value.dim(1 + i) * window.size[i], x.dim(1 + i));
    if (!tiles) return {};
    split.insert(split.end(), {value.dim(1 + i), window.size[i]});
    outer.push_back(1 + 2 * i);
    inner.push_back(2 + 2 * i);
  }
  // K runs as the image lies, so that the rows are copied in long runs.
  const auto layout = layout_in_base(x);
  const bool lies_by_planes =
      layout && layout->strides.end()[-2].is(1) && !x.dim(-1).is(1) && weights.is_constant();
  inner.insert(lies_by_planes ? inner.begin() : inner.end(), static_cast<int>(split.size()));
  const Value filters = lies_by_planes ? move_axis(weights, weights.rank() - 1, 1) : weights;
  split.push_back(x.dim(-1));
  outer.insert(outer.end(), inner.begin(), inner.end());

  const Dim pixels = product(std::span(value.shape()).first(value.rank() - 1));
  const Dim k_size = product(std::span(weights.shape()).subspan(1));
  const Value rows = reshaped(permute(reshaped(x, split), outer), {pixels, k_size});
  const Value matrix = permute(reshaped(filters, {weights.dim(0), k_size}), {1, 0});
  return reshaped(apply(ir::MatMul{}, {rows, matrix}, value.dtype(), {pixels, value.dim(-1)}),
                  value.shape());
}

/// With `count` zeros at the end of `axis`.
Value with_zeros(const Value& x, int axis, const Dim& count) {
  Shape missing = x.shape(), whole = x.shape();
  missing[axis] = count;
  whole[axis] = x.dim(axis) + count;
  const Value zeros = broadcast_to(ir::scalar(0, x.dtype()), missing);
  return apply(ir::Concat{axis}, {x, zeros}, x.dtype(), whole);
}

Value with_aligned_pixels(const Value& value, size_t alignment) {
  const Dim& channels = value.input(1).dim(-1);
  const auto multiple =
      static_cast<int64_t>(std::max<size_t>(alignment / size_of(value.input(0).dtype()), 1));
  const int64_t missing = round_up(channels.sample(), multiple) - channels.sample();
  if (missing == 0 || !channels.is_constant()) return {};
  const int last = value.rank() - 1;
  return with_inputs(value, {with_zeros(value.input(0), last, missing),
                             with_zeros(value.input(1), last, missing)});
}

/// Whether the phases of a dilated 3x3 convolution would fill Winograd's tiles well enough to pay.
bool suits_phases(const Value& value, const ir::Window& window) {
  constexpr int64_t kFewestChannels = 64, kMostDilationOfAnyImage = 4;
  const Value &x = value.input(0), &weights = value.input(1);
  if (window.size != std::vector<int64_t>{3, 3} || window.strides != std::vector<int64_t>{1, 1} ||
      std::ranges::max(window.dilations) == 1 || accumulation_type(value.dtype()) != DType::f32 ||
      !weights.is_constant() ||
      std::min(weights.dim(0).sample(), weights.dim(3).sample()) < kFewestChannels) {
    return false;
  }
  double share = 1;  // Of the direct method's multiplications.
  for (const int i : {0, 1}) {
    const Dim& size = x.dim(1 + i);
    const int64_t dilation = window.dilations[i];
    if (!window.pads[i].is(dilation) || !same(value.dim(1 + i), size) || size.is(0)) return false;
    if (!size.is_constant() && dilation > kMostDilationOfAnyImage) return false;
    const int64_t phase = ceil_div(size.sample(), dilation);
    const int64_t points = dilation * std::min(6 * ceil_div(phase, 4), 4 * ceil_div(phase, 2));
    share *= size.is_constant()
                 ? static_cast<double>(points) / (3.0 * static_cast<double>(size.sample()))
                 : 0.5;
  }
  constexpr double kMostShare = 0.7;
  return share <= kMostShare;
}

// Pixels that are a multiple of the dilation apart form an image of their own, with no dilation.
Value by_phases(const Value& value, const ir::Conv& conv) {
  const int64_t down = conv.window.dilations[0], across = conv.window.dilations[1];
  const Dim &batch = value.dim(0), &filters = value.dim(3);
  const Dim height = ceil_div(value.dim(1), down), width = ceil_div(value.dim(2), across);
  const Value x = with_zeros(with_zeros(value.input(0), 2, width * across - value.dim(2)), 1,
                             height * down - value.dim(1));
  const Value split = reshaped(x, {batch, height, down, width, across, x.dim(3)});
  const Dim images = batch * down * across;
  const Value phases =
      reshaped(permute(split, {0, 2, 4, 1, 3, 5}), {images, height, width, x.dim(3)});
  const ir::Conv plain{{conv.window.size, conv.window.strides, {1, 1}, {1, 1}}, 1};
  const Value y =
      apply(plain, {phases, value.input(1)}, value.dtype(), {images, height, width, filters});
  const Value joined =
      permute(reshaped(y, {batch, down, across, height, width, filters}), {0, 3, 1, 4, 2, 5});
  const Value padded = reshaped(joined, {batch, height * down, width * across, filters});
  return slice(slice(padded, 1, 0, value.dim(1)), 2, 0, value.dim(2));
}

}  // namespace

Values shape_convolutions(const Values& outputs, const ir::Target& target) {
  return rewrite(outputs, [&](const Value& value) -> Value {
    const auto* conv = value.as<ir::Conv>();
    if (conv == nullptr || conv->groups != 1) return {};
    if (Value lowered = as_matmul(value, conv->window)) return lowered;
    if (target.has_winograd && suits_phases(value, conv->window)) return by_phases(value, *conv);
    const bool is_depthwise = value.input(1).dim(0).is(1) && value.input(1).dim(-1).is(1);
    if (is_depthwise && is_float(value.dtype()) && value.input(1).is_constant()) return {};
    return with_aligned_pixels(value, target.row_alignment);
  });
}

}  // namespace headrace::passes

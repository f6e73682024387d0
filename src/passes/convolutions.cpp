#include <algorithm>

#include "base/dtype.h"
#include "base/memory.h"
#include "ir/build.h"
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
  inner.push_back(static_cast<int>(split.size()));
  split.push_back(x.dim(-1));
  outer.insert(outer.end(), inner.begin(), inner.end());

  const Dim pixels = product(std::span(value.shape()).first(value.rank() - 1));
  const Dim k_size = product(std::span(weights.shape()).subspan(1));
  const Value rows = reshaped(permute(reshaped(x, split), outer), {pixels, k_size});
  const Value matrix = permute(reshaped(weights, {weights.dim(0), k_size}), {1, 0});
  return reshaped(apply(ir::MatMul{}, {rows, matrix}, value.dtype(), {pixels, value.dim(-1)}),
                  value.shape());
}

Value with_zero_channels(const Value& x, int64_t count) {
  Shape shape = x.shape();
  shape.back() = count;
  const Value zeros = broadcast_to(ir::scalar(0, x.dtype()), shape);
  return ir::concat({x, zeros}, x.rank() - 1);
}

Value with_aligned_pixels(const Value& value, size_t alignment) {
  const Dim& channels = value.input(1).dim(-1);
  const auto multiple =
      static_cast<int64_t>(std::max<size_t>(alignment / size_of(value.input(0).dtype()), 1));
  const int64_t missing = round_up(channels.sample(), multiple) - channels.sample();
  if (missing == 0 || !channels.is_constant()) return {};
  return with_inputs(value, {with_zero_channels(value.input(0), missing),
                             with_zero_channels(value.input(1), missing)});
}

}  // namespace

Values shape_convolutions(const Values& outputs, const ir::Target& target) {
  return rewrite(outputs, [&](const Value& value) -> Value {
    const auto* conv = value.as<ir::Conv>();
    if (conv == nullptr || conv->groups != 1) return {};
    if (Value lowered = as_matmul(value, conv->window)) return lowered;
    const bool is_depthwise = value.input(1).dim(0).is(1) && value.input(1).dim(-1).is(1);
    if (is_depthwise && is_float(value.dtype()) && value.input(1).is_constant()) return {};
    return with_aligned_pixels(value, target.row_alignment);
  });
}

}  // namespace headrace::passes

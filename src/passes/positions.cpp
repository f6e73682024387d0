#include "passes/positions.h"

#include <algorithm>
#include <utility>

#include "ir/simplify.h"

namespace headrace::passes {
namespace {

using ir::Layout;
using ir::MapOp;

bool is_uniform(const Layout& layout) {
  return std::ranges::all_of(layout.strides, [](const Dim& stride) { return stride.is(0); });
}

// Tensors wrap where Dims refuse to overflow, so only modest numbers are combined.
bool is_modest(const Layout& layout) {
  const auto modest = [](const Dim& dim) {
    return dim.sample() > INT32_MIN && dim.sample() < INT32_MAX;
  };
  return modest(layout.offset) && std::ranges::all_of(layout.strides, modest);
}

std::optional<Layout> combine(MapOp op, Layout a, Layout b) {
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  if (op == MapOp::add) {
    std::ranges::transform(a.strides, b.strides, a.strides.begin(), std::plus<>());
    a.offset = a.offset + b.offset;
    return a;
  }
  if (is_uniform(a)) std::swap(a, b);
  if (!is_uniform(b)) return std::nullopt;
  for (Dim& stride : a.strides) stride = stride * b.offset;
  a.offset = a.offset * b.offset;
  return a;
}

std::optional<Layout> positions_within(int depth, const ir::Value& value) {
  if (value.dtype() != DType::i64 || depth == 0) return std::nullopt;
  if (value.is<ir::Iota>()) return ir::dense_layout(value.shape());
  if (value.is_view()) {
    const auto source = positions_within(depth - 1, value.input(0));
    return source ? view_layout(value, *source) : std::nullopt;
  }
  if (const auto sizes = value.element_count().is(1) ? known_sizes(value) : std::nullopt) {
    return Layout{value.shape(), Shape(value.shape().size(), 0), sizes->front()};
  }
  if (!value.is(MapOp::add) && !value.is(MapOp::multiply)) return std::nullopt;
  const auto a = positions_within(depth - 1, value.input(0));
  const auto b = a ? positions_within(depth - 1, value.input(1)) : std::nullopt;
  return a && b ? combine(value.as<ir::Map>()->op, *a, *b) : std::nullopt;
}

}  // namespace

std::optional<Layout> as_positions(const ir::Value& value) {
  constexpr int kDeepest = 12;
  return positions_within(kDeepest, value);
}

}  // namespace headrace::passes

// Chains of views settle in one order, from the inside out: slice, permute, broadcast. A reshape
// stays where it is unless it cancels or only moves axes of size 1.
#include <algorithm>
#include <optional>
#include <utility>

#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

Value reshaped(const Value& x, Shape shape) {
  return apply(Reshape{}, {x}, x.dtype(), std::move(shape));
}

Value broadcast(const Value& x, Shape shape) {
  return apply(Broadcast{}, {x}, x.dtype(), std::move(shape));
}

Axes axes_longer_than_one(const Shape& shape) {
  Axes axes = identity_order(static_cast<int>(shape.size()));
  std::erase_if(axes, [&](int axis) { return shape[axis].is(1); });
  return axes;
}

/// If `merged` only joins adjacent axes of `shape`: the axes that each of its own is made of.
std::optional<std::vector<Axes>> merged_groups(const Shape& shape, const Shape& merged) {
  std::vector<Axes> groups;
  size_t next = 0;
  for (const Dim& size : merged) {
    Axes& group = groups.emplace_back();
    for (Dim joined = 1; !same(joined, size); joined = joined * shape[next++]) {
      if (next == shape.size()) return std::nullopt;
      group.push_back(static_cast<int>(next));
    }
  }
  if (next != shape.size()) return std::nullopt;
  return groups;
}

// An exporter transposes keys by merging batch and heads, permuting, and splitting them again.
Value permute_before_merging(const Value& permuted, const Shape& shape) {
  const Value& merged = permuted.input(0);
  const auto groups = merged_groups(merged.input(0).shape(), merged.shape());
  if (!groups) return {};
  Axes order;
  for (const int axis : permuted.as<Permute>()->order) {
    order.insert(order.end(), (*groups)[axis].begin(), (*groups)[axis].end());
  }
  const Value direct = permute(merged.input(0), order);
  return same(direct.shape(), shape) ? direct : Value();
}

// Possible when no new axis is part repeated and part not.
Value reshape_before_broadcasting(const Value& x, const Shape& shape) {
  const Value& source = x.input(0);
  Shape inner(shape.size(), 1);
  if (source.element_count().is(1)) return broadcast(reshaped(source, inner), shape);
  const Axes from = axes_longer_than_one(x.shape());
  size_t next = 0;
  for (auto axis = from.begin(); axis != from.end();) {
    const bool repeated = source.dim(*axis).is(1);
    Dim run = 1;
    for (; axis != from.end() && source.dim(*axis).is(1) == repeated; ++axis)
      run = run * x.dim(*axis);
    for (Dim taken = 1; !same(taken, run); taken = taken * shape[next++]) {
      if (next == shape.size()) return {};
      if (!repeated) inner[next] = shape[next];
    }
  }
  return broadcast(reshaped(source, inner), shape);
}

Value simplify_reshape(const Value& x, const Shape& shape) {
  if (x.is<Reshape>()) return reshaped(x.input(0), shape);
  if (same(x.shape(), shape)) return x;
  if (x.is<Broadcast>()) return reshape_before_broadcasting(x, shape);
  if (x.is<Permute>() && x.input(0).is<Reshape>()) return permute_before_merging(x, shape);
  return {};
}

Value simplify_permute(const Value& x, const Axes& order, const Shape& shape) {
  if (std::ranges::is_sorted(order)) return x;
  if (x.is<Broadcast>()) return broadcast(permute(x.input(0), order), shape);
  if (const auto* inner = x.as<Permute>()) {
    Axes combined;
    for (const int axis : order) combined.push_back(inner->order[axis]);
    return permute(x.input(0), combined);
  }
  Axes moved = order;
  std::erase_if(moved, [&](int axis) { return x.dim(axis).is(1); });
  return std::ranges::is_sorted(moved) ? reshaped(x, shape) : Value();
}

Value simplify_slice(const Value& x, const Slice& cut, const Shape& shape) {
  const Dim& count = shape[cut.axis];
  if (cut.step == 1 && cut.start.is(0) && same(count, x.dim(cut.axis))) return x;
  if (x.is<Broadcast>()) {
    const Value& source = x.input(0);
    const bool repeated = source.dim(cut.axis).is(1);
    return broadcast(repeated ? source : slice(source, cut.axis, cut.start, count, cut.step),
                     shape);
  }
  if (const auto* inner = x.as<Permute>()) {
    return permute(slice(x.input(0), inner->order[cut.axis], cut.start, count, cut.step),
                   inner->order);
  }
  if (const auto* joined = x.as<Concat>(); joined && joined->axis == cut.axis && cut.step == 1) {
    Dim start = 0;
    for (const Value& part : x.inputs()) {
      if (same(start, cut.start) && same(part.dim(cut.axis), count)) return part;
      start = start + part.dim(cut.axis);
    }
  }
  return {};
}

}  // namespace

Value simplify_view(const Value& value) {
  const Value& x = value.input(0);
  if (value.is<Reshape>()) return simplify_reshape(x, value.shape());
  if (const auto* p = value.as<Permute>()) return simplify_permute(x, p->order, value.shape());
  if (const auto* cut = value.as<Slice>()) return simplify_slice(x, *cut, value.shape());
  if (same(x.shape(), value.shape())) return x;
  return x.is<Broadcast>() ? broadcast(x.input(0), value.shape()) : Value();
}

}  // namespace headrace::ir

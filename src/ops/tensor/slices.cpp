// Cutting, joining and padding.
#include <algorithm>
#include <array>

#include "base/symbolic/symbols.h"
#include "lower/moves.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

/// Clamps positions along an axis.
///
/// Clamps stay symbolic, so that short and empty inputs need no Program of their own. But each one
/// repeats the size within it, so where that is already a long expression, guards pick a side.
class Clamp {
 public:
  explicit Clamp(const Dim& size) : size_(size), guarded_(is_longer_than(size, kLongest)) {}

  Dim larger(const Dim& a, const Dim& b) const { return guarded_ ? std::max(a, b) : max(a, b); }
  Dim smaller(const Dim& a, const Dim& b) const { return guarded_ ? std::min(a, b) : min(a, b); }

  /// `index`, counted from the front, within the limits.
  Dim position(const Dim& index, const Dim& lowest, const Dim& highest) const {
    if (index.is_constant() && index >= kHuge && size_ <= index) return highest;
    if (index.is_constant() && index <= -kHuge && index < -size_) return smaller(lowest, highest);
    return smaller(larger(index < 0 ? index + size_ : index, lowest), highest);
  }

 private:
  static constexpr int kLongest = 6;
  // Exporters write "to the end" as some huge number. A guard that will always hold keeps that
  // number out of the result's size.
  static constexpr int64_t kHuge = 1'000'000'000;

  Dim size_;
  bool guarded_;
};

Value slice_axis(const Value& x, int axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) fail(ErrorKind::invalid_argument, "a step is 0");
  step = std::clamp(step, -kSizeBounds.highest, kSizeBounds.highest);
  const Clamp within(x.dim(axis));
  const Dim highest = step > 0 ? x.dim(axis) : x.dim(axis) - 1;
  const Dim first = within.position(start, 0, highest);
  const Dim last = within.position(end, step > 0 ? 0 : -1, highest);
  const Dim distance = within.larger(step > 0 ? last - first : first - last, 0);
  return slice(x, axis, first, ceil_div(distance, std::abs(step)), step);
}

Value lower_slice(const Node& node) {
  Value x = node.input(0);
  const bool is_dynamic = node.source().op_type == "DynamicSlice";
  const auto ends_named = [&](std::string_view name, size_t index) {
    return node.opset() < 10 && !is_dynamic ? to_dims(node.attr<Integers>(name))
                                            : node.sizes(node.input(index));
  };
  const Shape starts = ends_named("starts", 1);
  const Shape ends = ends_named("ends", 2);
  const Value given_axes = is_dynamic ? node.optional_input(3) : node.attr_or_input("axes", 3);
  const Value given_steps = node.optional_input(4);
  const Axes axes = node.axes(given_axes ? given_axes : ir::iota(std::ssize(starts)), x.rank());
  const Integers steps = given_steps ? node.integers(given_steps) : Integers(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    fail(ErrorKind::invalid_argument, "there are {} starts, {} ends, {} axes and {} steps",
         starts.size(), ends.size(), axes.size(), steps.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Shape split_sizes(const Node& node, const Dim& size) {
  const Value given = node.attr_or_input("split", 1);
  if (given && given.element_count() != 0) return node.sizes(given);
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.int_attr("num_outputs", count) != count) {
    fail(ErrorKind::invalid_model, "num_outputs is {}, but the node has {} outputs",
         node.int_attr("num_outputs", count), count);
  }
  const Dim part =
      node.opset() < 18 ? divide_evenly(size, count, "the axis's size") : ceil_div(size, count);
  Shape sizes(count, part);
  sizes.back() = size - part * (count - 1);
  return sizes;
}

Values lower_split(const Node& node) {
  const Value& x = node.input(0);
  const int axis = node.axis_attr("axis", x.rank(), 0);
  const Shape sizes = split_sizes(node, x.dim(axis));
  const auto refuse = [&] {
    fail(ErrorKind::invalid_argument, "cannot split axis {} of shape {} into {} parts of sizes {}",
         axis, x.shape(), node.output_count(), sizes);
  };
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    if (size < 0 || size > x.dim(axis) - start) refuse();
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  if (parts.size() != node.output_count() || start != x.dim(axis)) refuse();
  return parts;
}

/// Drops the parts that add nothing along `axis`, if not all have the same sizes along the others:
/// a branch that selects no rows often gives zeros for every size.
Values without_empty_misfits(const Values& parts, int64_t axis) {
  // By samples, so that parts which fit leave no guard on being empty.
  const auto cross_section = [&](const Value& part) {
    Integers sizes = samples(part.shape());
    if (-part.rank() <= axis && axis < part.rank()) sizes[resolve_axis(axis, part.rank())] = 0;
    return sizes;
  };
  const auto differ = [&](const Value& a, const Value& b) {
    return cross_section(a) != cross_section(b);
  };
  if (std::ranges::adjacent_find(parts, differ) == parts.end()) return parts;

  const auto has_elements = [](const Value& part) { return part.element_count() != 0; };
  const auto found = std::ranges::find_if(parts, has_elements);
  const Value& pattern = found != parts.end() ? *found : parts.front();
  Values kept;
  for (const Value& part : parts) {
    const bool adds_nothing = part.rank() == pattern.rank()
                                  ? part.dim(resolve_axis(axis, part.rank())) == 0
                                  : part.rank() == 1 && part.dim(0) == 0;
    if (&part == &pattern || !adds_nothing) kept.push_back(part);
  }
  return kept;
}

Value lower_concat(const Node& node) {
  const int64_t axis = node.opset() < 4 ? node.int_attr("axis", 1) : node.attr<int64_t>("axis");
  // PyTorch lets an empty vector join a tensor of any rank.
  Values parts = node.inputs();
  std::erase_if(parts, [](const Value& part) { return same(part.shape(), {0}); });
  parts = without_empty_misfits(parts, axis);
  if (parts.empty()) parts = node.inputs();
  return concat_in_groups(parts, resolve_axis(axis, parts.front().rank()));
}

/// The element of an axis of `size` that each of `positions`, which may lie outside it, shows.
Value source_positions(std::string_view mode, const Value& positions, const Dim& size) {
  const Value last = ir::size_scalar(size - 1);
  if (mode == "edge") return clamp(positions, like(last, 0), last);
  if (mode == "wrap") return floor_mod(positions, ir::size_scalar(size));
  return last - abs(map(MapOp::remainder, {abs(positions), last * 2}) - last);
}

// Negative pads crop: after a constant is added, but before the other modes copy from what is left.
Value pad_axis(const Value& x, int axis, const Dim& before, const Dim& after, std::string_view mode,
               const Value& fill) {
  const Dim front = before < 0 ? 0 : before;
  const Dim back = after < 0 ? 0 : after;
  const auto cropped = [&](const Value& whole) {
    const Dim start = front - before;
    const Dim rest = whole.dim(axis) - start;
    if (start < 0 || rest < 0 || rest + (after - back) < 0) {
      fail(ErrorKind::invalid_argument,
           "pads of {} and {} remove more than axis {} of shape {} has", before, after, axis,
           x.shape());
    }
    return slice(whole, axis, start, rest + (after - back));
  };
  if (mode == "constant" || (front + back).is(0)) return cropped(pad(x, axis, front, back, fill));
  const Value kept = cropped(x);
  const Dim& size = kept.dim(axis);
  if (size == 0 && front + back != 0) {
    fail(ErrorKind::invalid_argument, "cannot pad the empty axis {} in mode '{}'", axis, mode);
  }
  const Value positions = ir::iota(checked_size(front) + size + checked_size(back));
  return take(kept, source_positions(mode, positions - ir::size_scalar(front), size), axis);
}

/// The pads of an axis, each of which is one slice of the tensor.
struct Borders {
  int axis;
  int64_t before;
  int64_t after;
};

// The borders of an outer axis are padded by themselves, so every element is copied just once.
Value with_borders(const Value& x, std::span<const Borders> borders, std::string_view mode) {
  if (borders.empty()) return x;
  const auto [axis, before, after] = borders.front();
  const Dim& size = x.dim(axis);
  const auto border = [&](int64_t count, bool is_before) {
    if (mode == "reflect") return slice(x, axis, is_before ? count : size - 2, count, -1);
    if (mode == "wrap") return slice(x, axis, is_before ? size - count : 0, count);
    return repeat(slice(x, axis, is_before ? 0 : size - 1, 1), axis, count);
  };
  Values parts;
  for (const Value& part : {border(before, true), x, border(after, false)}) {
    if (!part.dim(axis).is(0)) parts.push_back(with_borders(part, borders.subspan(1), mode));
  }
  return concat(parts, axis);
}

/// No value unless the pads are few, fixed, and smaller than their axes.
Value padded_by_slices(const Value& x, const Axes& axes, const Shape& pads, std::string_view mode) {
  constexpr size_t kMostAxes = 3;
  if (mode == "constant" || !is_constant(pads)) return {};
  std::vector<Borders> borders;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i].sample(), after = pads[axes.size() + i].sample();
    if (before == 0 && after == 0) continue;
    const int64_t widest = std::max(before, after);
    if (before < 0 || after < 0 || widest > kLargestAttribute) return {};
    if (x.dim(axes[i]) < (mode == "edge" ? 1 : widest + (mode == "reflect" ? 1 : 0))) return {};
    borders.push_back({axes[i], before, after});
  }
  std::ranges::sort(borders, {}, &Borders::axis);
  return borders.size() <= kMostAxes ? with_borders(x, borders, mode) : Value();
}

Value lower_pad(const Node& node) {
  Value x = node.input(0);
  const auto mode = node.choice_attr("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads =
      node.opset() < 11 ? to_dims(node.attr<Integers>("pads")) : node.sizes(node.input(1));
  const Value given_fill = node.optional_input(2), given_axes = node.optional_input(3);
  const Value fill = given_fill && given_fill.element_count() != 0
                         ? as_scalar(given_fill)
                         : like(x, node.float_attr("value", 0));
  const Axes axes = given_axes ? node.axes(given_axes, x.rank()) : axis_range(0, x.rank());
  if (pads.size() != 2 * axes.size()) {
    fail(ErrorKind::invalid_argument, "{} axes need {} pads, not {}", axes.size(), 2 * axes.size(),
         pads);
  }
  if (Value padded = padded_by_slices(x, axes, pads, mode)) return padded;
  for (size_t i = 0; i < axes.size(); ++i) {
    x = pad_axis(x, axes[i], pads[i], pads[axes.size() + i], mode, fill);
  }
  return x;
}

Value lower_center_crop_pad(const Node& node) {
  Value x = node.input(0);
  const Shape sizes = checked_shape(node.sizes(node.input(1)));
  const Value given_axes = node.vector_attr("axes");
  const Axes axes = given_axes ? node.axes(given_axes, x.rank()) : axis_range(0, x.rank());
  if (sizes.size() != axes.size()) {
    fail(ErrorKind::invalid_argument, "the sizes {} are not for {} axes", sizes, axes.size());
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim kept = min(x.dim(axes[i]), sizes[i]);
    const Dim missing = sizes[i] - kept;
    x = slice(x, axes[i], floor_div(x.dim(axes[i]) - kept, 2), kept);
    x = pad(x, axes[i], floor_div(missing, 2), ceil_div(missing, 2), like(x, 0));
  }
  return x;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CenterCropPad", moving<lower_center_crop_pad>, 2, "axes"},
    {"Concat", moving<lower_concat>, kVariadic, "axis"},
    {"DynamicSlice", moving<lower_slice>, 4, "*"},
    {"Pad", moving<lower_pad>, 4, "mode pads value", 2},
    {"Slice", moving<lower_slice>, 5, "starts ends axes"},
    {"Split", moving<lower_split>, 2, "axis split num_outputs", 2},
});

}  // namespace

std::span<const Operator> slice_operators() { return kOperators; }

}  // namespace headrace::ops

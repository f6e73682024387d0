#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>
#include <utility>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "passes/joined_picks.h"
#include "passes/norms_in_place.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Whether `value` is all of a computed value, only permuted or reshaped.
bool is_rearranged_result(const Value& value) {
  const Value* base = &value;
  while (base->is<ir::Permute>() || base->is<ir::Reshape>()) base = &base->input(0);
  return base != &value && !base->is_view() && !base->is_constant() && !base->inputs().empty();
}

/// The operand whose arrangement the result follows: the one computed last, which is the one that
/// `value` could fuse with.
Value leading_operand(const Value& value) {
  Value leader;
  int deepest = -1;
  for (const Value& input : value.inputs()) {
    const int depth = view_base(input).depth();
    if (depth > deepest && !input.is_constant() && !input.is<ir::Broadcast>()) {
      deepest = depth;
      leader = input;
    }
  }
  return leader && is_rearranged_result(leader) ? leader : Value();
}

/// A part that is permuted as most of a Concat's parts are; else no value.
Value usual_permute(const Value& concat) {
  const auto is_permuted = [](const Value& x) {
    return x.is<ir::Permute>() && is_rearranged_result(x);
  };
  const auto first = std::ranges::find_if(concat.inputs(), is_permuted);
  const auto is_alike = [&](const Value& x) {
    return is_permuted(x) && x.as<ir::Permute>()->order == first->as<ir::Permute>()->order;
  };
  return 2 * std::ranges::count_if(concat.inputs(), is_alike) > std::ssize(concat.inputs())
             ? *first
             : Value();
}

Value sink(const Value& value);

Value sunk(ir::Primitive primitive, Values inputs, const Value& like, Shape shape) {
  const Value moved =
      apply(std::move(primitive), std::move(inputs), like.dtype(), std::move(shape));
  const Value further = moved.is_constant() ? Value() : sink(moved);
  return further ? further : moved;
}

Value sink_permute(const Value& value, const ir::Axes& order, bool goes_on = true) {
  const ir::Axes inverse = ir::inverse_order(order);
  Values inputs;
  for (const Value& input : value.inputs()) inputs.push_back(permute(input, inverse));
  Shape shape;
  for (const int axis : inverse) shape.push_back(value.dim(axis));
  ir::Primitive primitive = value.primitive();
  if (auto* concat = std::get_if<ir::Concat>(&primitive)) concat->axis = order[concat->axis];
  if (!goes_on) return permute(apply(std::move(primitive), inputs, value.dtype(), shape), order);
  return permute(sunk(std::move(primitive), std::move(inputs), value, std::move(shape)), order);
}

/// `x` as one number repeated, if it broadcasts a constant that is so. That takes any shape.
/// PyTorch writes a group norm with such a gain of ones and shift of zeros.
Value as_uniform(const Value& x) {
  if (!x.is<ir::Broadcast>() || !x.input(0).is<ir::Constant>()) return x;
  const Tensor elements = ir::evaluate(x.input(0));
  if (elements.element_count() < 2) return x;
  const auto* bytes = static_cast<const std::byte*>(elements.data());
  const size_t size = size_of(x.dtype());
  if (std::memcmp(bytes, bytes + size, elements.byte_count() - size) != 0) return x;
  return broadcast_to(slice(merge_axes(x.input(0), 0, x.rank()), 0, 0, 1), x.shape());
}

/// `x` in another shape, if it only widens int8 and scales it. Its reader can then do that,
/// which is cheaper than reading a stored result.
Value dequantized_as(const Value& x, const Shape& shape) {
  const auto is_single = [](const Value& y) { return unbroadcast(y).element_count().is(1); };
  if (!x.is<ir::Map>() || x.is_constant() || size_of(x.dtype()) == 1 ||
      !std::ranges::all_of(std::span(x.inputs()).subspan(1), is_single)) {
    return {};
  }
  Values inputs;
  for (const Value& input : x.inputs())
    inputs.push_back(apply(ir::Reshape{}, {input}, input.dtype(), shape));
  if (size_of(x.input(0).dtype()) > 1) inputs.front() = dequantized_as(x.input(0), shape);
  const bool is_cheap =
      x.is(MapOp::cast) || x.is(MapOp::from_e4m3) || x.is(MapOp::subtract) || x.is(MapOp::multiply);
  return is_cheap && inputs.front() ? apply(x.primitive(), inputs, x.dtype(), shape) : Value();
}

Value sink_reshape(const Value& value, const Value& leader) {
  const Shape& shape = leader.input(0).shape();
  Values inputs;
  for (const Value& input : value.inputs()) {
    const Value dequantized = dequantized_as(input, shape);
    inputs.push_back(dequantized ? dequantized
                                 : apply(ir::Reshape{}, {as_uniform(input)}, input.dtype(), shape));
    if (!layout_in_base(inputs.back()) && layout_in_base(input))
      return {};  // It would cost a copy.
  }
  return view_like(leader, sunk(value.primitive(), std::move(inputs), value, shape));
}

// Permutes may undo each other across a reshape, as when an image's pixels become a sequence.
Value without_detours(const Value& value) {
  if (!value.is<ir::Permute>() || !is_rearranged_result(value)) return {};
  const auto layout = layout_in_base(value);
  if (!layout || !is_dense(*layout)) return {};
  return apply(ir::Reshape{}, {view_base(value)}, value.dtype(), value.shape());
}

/// The shape that splits the axes of both, and for each axis of `outer` the first of its parts.
struct Refinement {
  Shape shape;
  std::vector<int> starts;
};

std::optional<Refinement> common_refinement(Shape inner, const Shape& outer) {
  Shape reversed;
  std::vector<size_t> counts_after;
  for (Dim size : std::views::reverse(outer)) {
    while (!size.is(1)) {
      while (!inner.empty() && inner.back().is(1)) inner.pop_back();
      if (inner.empty() || inner.back().is(0) || size.is(0)) return std::nullopt;
      const Dim part = exact_div(size, inner.back()) ? inner.back() : size;
      const auto rest = exact_div(inner.back(), part);
      if (!rest) return std::nullopt;
      inner.back() = *rest;
      size = exact_div(size, part).value();
      reversed.push_back(part);
    }
    counts_after.push_back(reversed.size());
  }
  Refinement refinement{{reversed.rbegin(), reversed.rend()}, {}};
  for (const size_t count : std::views::reverse(counts_after))
    refinement.starts.push_back(static_cast<int>(reversed.size() - count));
  refinement.starts.push_back(static_cast<int>(reversed.size()));
  return refinement;
}

// A reshape that takes a copy is put off until after a transpose, which may take another.
Value with_one_copy(const Value& value) {
  const auto* outer = value.as<ir::Permute>();
  const Value& reshaped = value.input(0);
  if (outer == nullptr || outer->order.back() == value.rank() - 1 || !reshaped.is<ir::Reshape>() ||
      value.is_constant() || layout_in_base(reshaped))
    return {};
  const Value& x = reshaped.input(0);
  const auto layout = layout_in_base(x);
  if (!layout || layout->strides.back().is(1)) return {};
  const auto refined = common_refinement(x.shape(), reshaped.shape());
  if (!refined) return {};
  ir::Axes order;
  for (const int axis : outer->order) {
    for (int part = refined->starts[axis]; part < refined->starts[axis + 1]; ++part)
      order.push_back(part);
  }
  const Value split = apply(ir::Reshape{}, {x}, x.dtype(), refined->shape);
  return apply(ir::Reshape{}, {permute(split, order)}, x.dtype(), value.shape());
}

// A reduction of everything may read the elements as they lie.
Value reduced_in_place(const Value& value) {
  const Value& all = value.input(0);
  if (all.rank() != 1 || !is_rearranged_result(all)) return {};
  return with_inputs(value, {apply(ir::Reshape{}, {view_base(all)}, all.dtype(), all.shape())});
}

// Appending to a KV cache must not rearrange the cache. But an image that is joined to the channels
// of a convolution's result is on its way to being NHWC in any case.
bool may_rearrange(const Value& concat, const ir::Axes& order) {
  const bool joins_channels = order[concat.as<ir::Concat>()->axis] == concat.rank() - 1 &&
                              concat.as<ir::Concat>()->axis == 1;
  return joins_channels || std::ranges::none_of(concat.inputs(), &Value::is<ir::Input>);
}

/// The axis of a primitive that treats all the others alike, and reads its first operand densely.
int* dense_axis_of(ir::Primitive& primitive) {
  if (auto* scan = std::get_if<ir::Scan>(&primitive)) return &scan->axis;
  if (auto* reduce = std::get_if<ir::ArgReduce>(&primitive)) return &reduce->axis;
  if (auto* resample = std::get_if<ir::Resample>(&primitive)) return &resample->axis;
  return nullptr;
}

/// The order of its axes in which a view is all of its base, if it only rearranges that.
std::optional<ir::Axes> stored_order(const Value& view) {
  const auto layout = layout_in_base(view);
  if (!layout || is_dense(*layout) || !layout->offset.is(0)) return std::nullopt;
  ir::Axes order = ir::identity_order(view.rank());
  Dim inner = 1;
  for (auto end = order.end(); end != order.begin(); --end) {
    const auto innermost = std::find_if(order.begin(), end, [&](int axis) {
      return !view.dim(axis).is(1) && same(layout->strides[axis], inner);
    });
    if (innermost == end) {
      if (!std::all_of(order.begin(), end, [&](int axis) { return view.dim(axis).is(1); }))
        return std::nullopt;
      break;
    }
    inner = inner * view.dim(*innermost);
    std::rotate(innermost, innermost + 1, end);
  }
  return same(inner, view_base(view).element_count()) ? std::optional(order) : std::nullopt;
}

// Such a primitive works on its operand as that lies, which spares a transpose.
Value sink_past_axis(const Value& value) {
  const Value& x = value.input(0);
  ir::Primitive primitive = value.primitive();
  int* axis = dense_axis_of(primitive);
  const auto order = axis != nullptr ? stored_order(x) : std::nullopt;
  if (!order) return {};
  const ir::Axes places = ir::inverse_order(*order);
  *axis = places[*axis];
  Values inputs = value.inputs();
  inputs.front() = apply(ir::Reshape{}, {view_base(x)}, x.dtype(), permute(x, *order).shape());
  const Shape shape = permute(value, *order).shape();
  return permute(sunk(std::move(primitive), std::move(inputs), value, shape), places);
}

// An image that lies channels first is pooled as it lies, with each plane as an image of its own.
Value pooled_by_planes(const Value& pool) {
  constexpr int64_t kNarrowestPlane = 24;
  const Value& x = pool.input(0);
  const int last = x.rank() - 1;
  if (!is_float(x.dtype()) || x.dim(last).is(1) ||
      provably_at_most(x.dim(last - 1), kNarrowestPlane - 1)) {
    return {};
  }
  const Value stored = move_axis(x, last, 1), result = move_axis(pool, last, 1);
  const auto layout = layout_in_base(stored);
  if (!layout || !is_dense(*layout)) return {};
  const auto as_planes = [&](const Value& y) { return unsqueeze(merge_axes(y, 0, 2), last); };
  const Value planes =
      apply(pool.primitive(), {as_planes(stored)}, pool.dtype(), as_planes(result).shape());
  return move_axis(apply(ir::Reshape{}, {planes}, pool.dtype(), result.shape()), 1, last);
}

// A kernel's vectors run along the last axis. If they do not divide that, they may divide a whole
// row of the image, all of which is resampled alike.
Value with_merged_rows(const Value& value) {
  constexpr int64_t kVector = 4;
  const auto* resample = value.as<ir::Resample>();
  if (resample == nullptr || resample->axis + 2 >= value.rank() ||
      exact_div(value.dim(-1), kVector))
    return {};
  const auto merged = [&](const Value& x) { return merge_axes(x, resample->axis + 1, x.rank()); };
  Values inputs = value.inputs();
  inputs.front() = merged(inputs.front());
  const Value rows = apply(*resample, std::move(inputs), value.dtype(), merged(value).shape());
  return apply(ir::Reshape{}, {rows}, value.dtype(), value.shape());
}

// A broadcast is copied when its repeated axes are merged with others, as a mask's are with the
// windows of a batch. A map of such is done before the repeating, and copied once.
Value before_merging_repeats(const Value& map) {
  const auto is_merged_repeat = [](const Value& x) {
    return x.is<ir::Reshape>() && x.input(0).is<ir::Broadcast>();
  };
  const auto merged = std::ranges::find_if(map.inputs(), is_merged_repeat);
  if (merged == map.inputs().end()) return {};
  const Shape& shape = merged->input(0).shape();
  Values inputs;
  for (const Value& x : map.inputs()) inputs.push_back(apply(ir::Reshape{}, {x}, x.dtype(), shape));
  if (!std::ranges::all_of(inputs, &Value::is<ir::Broadcast>)) return {};
  return view_like(*merged, apply(map.primitive(), std::move(inputs), map.dtype(), shape));
}

Value sink(const Value& value) {
  if (value.inputs().empty()) return {};
  if (value.is_view()) {
    const Value direct = without_detours(value);
    return direct ? direct : with_one_copy(value);
  }
  if (value.is<ir::Reduce>()) return reduced_in_place(value);
  if (value.is<ir::Pool>()) return pooled_by_planes(value);
  if (!value.is<ir::Map>() && !value.is<ir::Concat>()) {
    if (Value moved = sink_past_axis(value)) return moved;
    if (Value joined = with_joined_picks(value)) return joined;
    return with_merged_rows(value);
  }
  if (Value early = value.is<ir::Map>() ? before_merging_repeats(value) : Value()) return early;
  const Value leading = leading_operand(value);
  const Value leader = !leading && value.is<ir::Concat>() ? usual_permute(value) : leading;
  if (!leader) return {};
  if (const auto* permute = leader.as<ir::Permute>()) {
    const bool follows = value.is<ir::Map>() || may_rearrange(value, permute->order);
    // The leading operand, once permuted to follow the others, would turn them back.
    return follows ? sink_permute(value, permute->order, /*goes_on=*/bool(leading)) : Value();
  }
  return value.is<ir::Map>() ? sink_reshape(value, leader) : Value();
}

}  // namespace

Values sink_views(const Values& outputs, const ir::Target& target) {
  return rewrite(outputs, [&](const Value& value) {
    const Value norm = target.has_costly_transposes ? normalized_in_place(value) : Value();
    return norm ? norm : sink(value);
  });
}

}  // namespace headrace::passes

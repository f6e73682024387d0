#include "ir/simplify.h"

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/reference.h"

namespace headrace::ir {
namespace {

// Broadcasts and iotas say more as they are than their elements would.
Value fold_constant(const Value& value) {
  if (!value.is_constant() || value.is<Constant>() || value.is<Broadcast>() || value.is<Iota>()) {
    return {};
  }
  int64_t count = 1;
  for (const Dim& size : value.shape()) {
    count *= std::min(size.sample(), kMostFoldedElements + 1);
    count = std::min(count, kMostFoldedElements + 1);
  }
  return count <= kMostFoldedElements ? constant(evaluate(value)) : Value();
}

/// The one slice that `parts` make, if they lie side by side in one value; else no value.
Value rejoined(const std::vector<Value>& parts, int axis) {
  const auto* first = parts.front().as<Slice>();
  if (first == nullptr) return {};
  const Value& whole = parts.front().input(0);
  Dim end = first->start;
  for (const Value& part : parts) {
    const auto* next = part.as<Slice>();
    const bool follows = next != nullptr && part.input(0) == whole && next->axis == axis &&
                         next->step == 1 && same(next->start, end);
    if (!follows) return {};
    end = end + part.dim(axis);
  }
  return slice(whole, axis, first->start, end - first->start);
}

Value simplify_concat(const Value& value) {
  const int axis = value.as<Concat>()->axis;
  std::vector<Value> parts = value.inputs();
  std::erase_if(parts, [&](const Value& part) { return part.dim(axis).is(0); });
  if (parts.size() <= 1) return parts.empty() ? value.input(0) : parts.front();
  if (Value whole = rejoined(parts, axis)) return whole;
  return parts.size() < value.inputs().size() ? with_inputs(value, std::move(parts)) : Value();
}

/// `x` before a cast to `dtype`, which only views have followed; else no value.
Value before_cast(const Value& x, DType dtype) {
  if (x.is(MapOp::cast)) return x.dtype() == dtype ? x.input(0) : Value();
  if (!x.is<Permute>() && !x.is<Reshape>()) return {};
  const Value source = before_cast(x.input(0), dtype);
  return source ? apply(x.primitive(), {source}, source.dtype(), x.shape()) : Value();
}

// It converts as it reads, so a photograph is never stored as floats at its full size.
Value simplify_resample(const Value& value) {
  const Value source = before_cast(value.input(0), value.dtype());
  if (!source || size_of(source.dtype()) > 2) return {};
  return with_inputs(value, {source, value.input(1), value.input(2)});
}

Value simplify(const Value& value) {
  if (value.is<Resample>()) return simplify_resample(value);
  if (value.is_view()) return simplify_view(value);
  if (value.is<Map>() || value.is<Gather>()) return simplify_elementwise(value);
  if (value.is<Concat>()) return simplify_concat(value);
  if (const auto* reduce = value.as<Reduce>()) {
    if (value.input(0).dim(reduce->axis).is(1)) return value.input(0);
  }
  return {};
}

}  // namespace

Value apply(Primitive primitive, std::vector<Value> inputs, DType dtype, Shape shape) {
  Value value(std::move(primitive), std::move(inputs), dtype, std::move(shape));
  for (const auto rule : {simplify, fold_constant, fold_sizes}) {
    if (Value simpler = rule(value)) return in_place_of(value, std::move(simpler));
  }
  return value;
}

Value in_place_of(const Value& original, Value equal) {
  for (int axis = 0; axis < original.rank(); ++axis) {
    if (!original.dim(axis).is(1) || equal.dim(axis).is(1)) continue;
    Value source = equal.is<Reshape>() ? equal.input(0) : equal;
    return {Reshape{}, {std::move(source)}, original.dtype(), original.shape()};
  }
  return equal;
}

Value with_inputs(const Value& like, std::vector<Value> inputs) {
  if (inputs == like.inputs()) return like;
  Value result = apply(like.primitive(), std::move(inputs), like.dtype(), like.shape());
  result.attribute_to(like.origin());
  return result;
}

std::optional<double> uniform_number(const Value& value) {
  const Value* base = &value;
  while (base->is_view()) base = &base->input(0);
  if (!base->is<Constant>() || !base->element_count().is(1)) return std::nullopt;
  return to_reals(evaluate(*base)).front();
}

}  // namespace headrace::ir

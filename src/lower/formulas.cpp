#include "lower/formulas.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "base/memory.h"
#include "lower/composite.h"

namespace headrace::lower {

Value like(const Value& x, double number) { return ir::scalar(number, x.dtype()); }
Value size_like(const Value& x, const Dim& size) { return cast(ir::size_scalar(size), x.dtype()); }

Value filled(const Shape& shape, double number, DType dtype) {
  return broadcast_to(ir::scalar(number, dtype), shape);
}

Value iota_along(int axis, int rank, const Dim& count) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return reshape(ir::iota(count), shape);
}

Value widened(const Value& x) { return cast(x, accumulation_type(x.dtype())); }
Value as_reals(const Value& x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::f64); }

Value saturating_cast(const Value& x, DType dtype) {
  if (size_of(dtype) == sizeof(int64_t)) return cast(x, dtype);  // These saturate by themselves.
  const double count = std::exp2(8 * size_of(dtype));
  const double lowest = is_unsigned(dtype) ? 0 : -count / 2;
  return cast(clamp(x, like(x, lowest), like(x, lowest + count - 1)), dtype);
}

Value plus_optional(const Value& x, const Value& term) {
  return term ? x + broadcast_to(term, x.shape()) : x;
}

Value abs(const Value& x) { return map(MapOp::abs, {x}); }
Value exp(const Value& x) { return map(MapOp::exp, {x}); }
Value floor(const Value& x) { return map(MapOp::floor, {x}); }
Value log(const Value& x) { return map(MapOp::log, {x}); }
Value sqrt(const Value& x) { return map(MapOp::sqrt, {x}); }
Value minimum(const Value& a, const Value& b) { return map(MapOp::minimum, {a, b}); }
Value maximum(const Value& a, const Value& b) { return map(MapOp::maximum, {a, b}); }

Value clamp(const Value& x, const Value& lowest, const Value& highest) {
  return minimum(maximum(x, lowest), highest);
}

Value floor_mod(const Value& a, const Value& b) {
  const Value rest = map(MapOp::remainder, {a, b});
  return select(rest * map(MapOp::sign, {b}) < 0, rest + b, rest);
}

Value equal(const Value& a, const Value& b) { return map(MapOp::equal, {a, b}); }
Value operator<(const Value& a, const Value& b) { return map(MapOp::less, {a, b}); }
Value operator<=(const Value& a, const Value& b) { return map(MapOp::less_equal, {a, b}); }
Value operator<(const Value& a, double b) { return a < like(a, b); }
Value operator>(const Value& a, double b) { return like(a, b) < a; }
Value operator~(const Value& x) { return map(MapOp::bit_not, {x}); }
Value operator&(const Value& a, const Value& b) { return map(MapOp::bit_and, {a, b}); }
Value operator|(const Value& a, const Value& b) { return map(MapOp::bit_or, {a, b}); }

Value sum(const Value& x, const Axes& axes) { return reduce(ReduceOp::sum, x, axes); }

Axes axis_range(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value squeeze_all(const Value& x, const Axes& axes) {
  Value result = x;
  for (int axis = x.rank(); axis-- > 0;) {
    if (std::ranges::count(axes, axis) > 0) result = squeeze(result, axis);
  }
  return result;
}

Value flattened(const Value& x) { return merge_axes(x, 0, x.rank()); }

Value as_matrix(const Value& x, int axis) {
  return merge_axes(merge_axes(x, axis, x.rank()), 0, axis);
}

Value as_scalar(const Value& x) {
  if (x.element_count() != 1) {
    fail(ErrorKind::invalid_argument, "an input that must be one number has shape {}", x.shape());
  }
  return reshape(x, {});
}

Value with_rank(const Value& x, int rank) {
  Shape shape = x.shape();
  shape.resize(std::max(rank, x.rank()), 1);
  return reshape(x, shape);
}

Value split_axis(const Value& x, int axis, const Shape& sizes) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), sizes.begin(), sizes.end());
  return reshape(x, shape);
}

Value repeat(const Value& x, int axis, const Dim& times) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis + 1, times);
  return merge_axes(broadcast_to(unsqueeze(x, axis + 1), shape), axis, axis + 2);
}

// Each part's offset is the sum of the sizes before it, so one join of many takes quadratic time.
Value concat_in_groups(std::vector<Value> parts, int axis) {
  constexpr int64_t kGroup = 32;
  std::unordered_set<Key> free_sizes;
  for (const Value& part : parts) {
    if (axis < part.rank() && !part.dim(axis).is_constant())
      free_sizes.insert(part.dim(axis).key());
  }
  if (std::ssize(free_sizes) <= kGroup) return concat(std::move(parts), axis);
  std::vector<Value> groups;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto last = first + std::min(kGroup, parts.end() - first);
    groups.push_back(with_short_sizes(ir::concat({first, last}, axis), 1));
    first = last;
  }
  return concat_in_groups(std::move(groups), axis);
}

Value reverse(const Value& x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value transposed(const Value& x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value pad(const Value& x, int axis, const Dim& before, const Dim& after, const Value& fill) {
  const auto border = [&](const Dim& size) {
    Shape shape = x.shape();
    shape[axis] = size;
    return broadcast_to(fill, checked_shape(shape));
  };
  return ir::concat({border(before), x, border(after)}, axis);
}

Value channels_last(const Value& x) { return move_axis(x, 1, x.rank() - 1); }
Value channels_first(const Value& x) { return move_axis(x, x.rank() - 1, 1); }

Value per_channel(const Value& vector, const Value& x) {
  if (vector.element_count() != x.dim(1)) {
    fail(ErrorKind::invalid_argument, "the input has {} channels, but a parameter has shape {}",
         x.dim(1), vector.shape());
  }
  return with_rank(flattened(vector), x.rank() - 1);
}

Dim divide_evenly(const Dim& size, const Dim& parts, std::string_view what) {
  if (parts < 1 || floor_div(size, parts) * parts != size) {
    fail(ErrorKind::invalid_argument, "{} is {}, which does not divide by {}", what, size, parts);
  }
  return floor_div(size, parts);
}

void require_rank(const Value& x, std::string_view name, int lowest, int highest) {
  if (x.rank() >= lowest && x.rank() <= highest) return;
  const bool too_few = x.rank() < lowest;
  const char* bound = too_few ? "at least " : "at most ";
  fail(ErrorKind::invalid_argument, "{} has shape {}, but its rank must be {}{}", name, x.shape(),
       lowest == highest ? "" : bound, too_few ? lowest : highest);
}

void require_shape(const Value& x, std::string_view name, const Shape& shape) {
  if (x.shape() == shape) return;
  fail(ErrorKind::invalid_argument, "{} has shape {}, but must have {}", name, x.shape(), shape);
}

Shape checked_shape(Shape shape) {
  if (std::ranges::any_of(shape, [](const Dim& size) { return size < 0; })) {
    fail(ErrorKind::invalid_argument, "the shape {} has a negative size", shape);
  }
  count_elements(samples(shape));  // Throws if the count overflows.
  return shape;
}

}  // namespace headrace::lower

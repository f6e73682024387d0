// Words that the operators' formulas share, beyond those of ir/build.h.
#pragma once

#include <limits>
#include <string_view>

#include "base/dtype.h"
#include "ir/build.h"

namespace headrace::lower {

using ir::Axes;
using ir::MapOp;
using ir::NormKind;
using ir::ReduceOp;
using ir::Value;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The scalar `number`, of the type of `x`.
Value like(const Value& x, double number);
/// The scalar `size`, of the type of `x`.
Value size_like(const Value& x, const Dim& size);
Value filled(const Shape& shape, double number, DType dtype);
/// 0, 1, 2... along `axis` of a tensor of `rank` whose other axes have size 1.
Value iota_along(int axis, int rank, const Dim& count);

/// Half types as float32, for a formula whose constants or steps need the range or precision.
Value widened(const Value& x);
/// As `widened`, and integers as float64: for a formula that needs floats where ONNX allows both.
Value as_reals(const Value& x);
/// Floats as an integer type, clamped to its range.
Value saturating_cast(const Value& x, DType dtype);

/// `x + term`, where `term` broadcasts to `x` or is no value.
Value plus_optional(const Value& x, const Value& term);

Value abs(const Value& x);
Value exp(const Value& x);
Value floor(const Value& x);
Value log(const Value& x);
Value sqrt(const Value& x);
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value clamp(const Value& x, const Value& lowest, const Value& highest);
/// The remainder that takes the sign of the divisor.
Value floor_mod(const Value& a, const Value& b);

Value equal(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator<(const Value& a, double b);
Value operator>(const Value& a, double b);
Value operator~(const Value& x);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);

Value sum(const Value& x, const Axes& axes);
/// The axes from `first` up to, not including, `last`.
Axes axis_range(int first, int last);
/// Drops `axes`, which have size 1.
Value squeeze_all(const Value& x, const Axes& axes);
Value flattened(const Value& x);
/// The axes before `axis` as rows, and the others as columns.
Value as_matrix(const Value& x, int axis);
/// A tensor of one element as a scalar.
Value as_scalar(const Value& x);
/// Gives `x` trailing axes of size 1, up to `rank`.
Value with_rank(const Value& x, int rank);
/// Replaces `axis` by axes of `sizes`.
Value split_axis(const Value& x, int axis, const Shape& sizes);
/// Each slice along `axis`, `times` in a row.
Value repeat(const Value& x, int axis, const Dim& times);
/// `ir::concat` of any number of parts whose sizes are free.
Value concat_in_groups(std::vector<Value> parts, int axis);

Value reverse(const Value& x, int axis);
/// Swaps the last two axes.
Value transposed(const Value& x);
/// Lengthens `axis` at both ends with the scalar `fill`.
Value pad(const Value& x, int axis, const Dim& before, const Dim& after, const Value& fill);

Value channels_last(const Value& x);
Value channels_first(const Value& x);
/// A vector with one element for each channel of `x`, shaped to broadcast with it.
Value per_channel(const Value& vector, const Value& x);

/// `size / parts`. Throws unless it divides; `what` names the size.
Dim divide_evenly(const Dim& size, const Dim& parts, std::string_view what);
/// Throws unless `x`, which `name` names, has a rank within these limits.
void require_rank(const Value& x, std::string_view name, int lowest,
                  int highest = std::numeric_limits<int>::max());
void require_shape(const Value& x, std::string_view name, const Shape& shape);
/// Throws unless `shape` could be a tensor's.
Shape checked_shape(Shape shape);
inline Dim checked_size(const Dim& size) { return checked_shape({size}).front(); }

}  // namespace headrace::lower

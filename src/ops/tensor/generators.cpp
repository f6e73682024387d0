// Operators that make tensors from attributes and positions.
#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/symbolic/symbols.h"
#include "lower/composite.h"
#include "lower/moves.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_constant(const Node& node) {
  if (const auto value = node.find_attr<int64_t>("value_int")) return ir::integer_scalar(*value);
  if (const auto value = node.find_attr<float>("value_float"))
    return ir::scalar(*value, DType::f32);
  if (const auto values = node.find_attr<Integers>("value_ints")) {
    return ir::constant(from_integers(DType::i64, {std::ssize(*values)}, *values));
  }
  if (const auto values = node.find_attr<std::vector<float>>("value_floats")) {
    const std::vector<double> reals(values->begin(), values->end());
    return ir::constant(from_reals(DType::f32, {std::ssize(reals)}, reals));
  }
  if (const auto value = node.find_attr<std::string>("value_string")) {
    return any_weight(from_strings({}, {*value}), node.ordinal());
  }
  if (const auto values = node.find_attr<std::vector<std::string>>("value_strings")) {
    return any_weight(from_strings({std::ssize(*values)}, *values), node.ordinal());
  }
  return any_weight(node.attr<Tensor>(node.has_attr("sparse_value") ? "sparse_value" : "value"),
                    node.ordinal());
}

Value lower_constant_of_shape(const Node& node) {
  const auto given = node.find_attr<Tensor>("value");
  if (given && !is_computable(storage_type(given->dtype()))) {
    fail(ErrorKind::invalid_model, "the value is {}, but must be a real number", given->dtype());
  }
  const Value fill = given ? any_weight(*given, node.ordinal()) : ir::scalar(0, DType::f32);
  const Shape shape = checked_shape(node.sizes(node.input(0)));
  return labelled(broadcast_to(as_scalar(storage_of(fill)), shape), fill.dtype());
}

Dim steps_between(const Dim& start, const Dim& limit, int64_t delta) {
  if (delta == 0) fail(ErrorKind::invalid_argument, "delta is 0");
  return delta > 0 ? ceil_div(max(limit - start, 0), delta)
                   : -floor_div(max(start - limit, 0), delta);
}

Dim range_length(const Node& node, const Value& start, const Value& limit, const Value& delta) {
  if (!is_float(start.dtype())) {
    return steps_between(node.size(start), node.size(limit), node.size(delta).specialize());
  }
  const Value steps = cast(widened(limit) - widened(start), DType::f64) / cast(delta, DType::f64);
  return max(node.size(cast(map(MapOp::ceil, {steps}), DType::i64)), 0);
}

Value lower_range(const Node& node) {
  const Value start = as_scalar(node.input(0)), delta = as_scalar(node.input(2));
  const Dim count = range_length(node, start, as_scalar(node.input(1)), delta);
  const Value steps = cast(ir::iota(checked_size(count)), accumulation_type(start.dtype()));
  return cast(steps * widened(delta) + widened(start), start.dtype());
}

Value lower_eye_like(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 2, 2);
  const int64_t k = std::clamp(node.int_attr("k", 0), -kSizeBounds.highest, kSizeBounds.highest);
  const Value diagonal = iota_along(0, 2, x.dim(0)) + ir::integer_scalar(k);
  return cast(equal(iota_along(1, 2, x.dim(1)), diagonal), node.type_attr("dtype", x.dtype()));
}

Value lower_trilu(const Node& node) {
  const Value& x = node.input(0);
  const Value k = node.optional_input(1);
  require_rank(x, "the input", 2);
  const Value farthest = ir::integer_scalar(kSizeBounds.highest);
  const Value shift = k ? clamp(as_scalar(k), -farthest, farthest) : ir::integer_scalar(0);
  const Value column = iota_along(1, 2, x.dim(-1)), diagonal = iota_along(0, 2, x.dim(-2)) + shift;
  return select(node.flag_attr("upper", true) ? diagonal <= column : column <= diagonal, x,
                like(x, 0));
}

Value lower_one_hot(const Node& node) {
  const Value indices = cast(node.input(0), DType::i64);
  const Value values = flattened(node.input(2));
  const Dim depth = node.size(cast(node.input(1), DType::i64));
  if (depth < 1 || values.dim(0) != 2) {
    fail(ErrorKind::invalid_argument, "needs a positive depth and 2 values, not {} and {}", depth,
         values.dim(0));
  }
  const int rank = indices.rank() + 1;
  const int axis = node.axis_attr("axis", rank, -1);
  const Value hot = select(indices < 0, indices + ir::size_scalar(depth), indices);
  return select(equal(unsqueeze(hot, axis), iota_along(axis, rank, depth)), slice(values, 0, 1, 1),
                slice(values, 0, 0, 1));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Constant", lower_constant, 0,
     "value value_int value_ints value_float value_floats value_string value_strings sparse_value "
     "*"},
    {"ConstantOfShape", lower_constant_of_shape, 1, "value"},
    {"EyeLike", lower_eye_like, 1, "dtype k"},
    {"OneHot", moving<lower_one_hot>, 3, "axis"},
    {"Range", lower_range, 3, "stash_type"},
    {"Trilu", moving<lower_trilu>, 2, "upper"},
});

}  // namespace

std::span<const Operator> generator_operators() { return kOperators; }

}  // namespace headrace::ops

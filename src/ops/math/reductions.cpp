// Reductions and running reductions.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

template <Value (*kFormula)(const Value&, const Axes&)>
Value lower_reduction(const Node& node) {
  const Value& x = node.input(0);
  const Value given = node.attr_or_input("axes", 1);
  Axes axes = given ? node.axis_set(given, x.rank()) : Axes{};
  if (axes.empty() && !node.flag_attr("noop_with_empty_axes")) axes = axis_range(0, x.rank());
  const Value result = cast(kFormula(x, axes), x.dtype());
  return node.flag_attr("keepdims", true) ? result : squeeze_all(result, axes);
}

Value largest(const Value& x, const Axes& axes) { return reduce(ReduceOp::maximum, x, axes); }
Value smallest(const Value& x, const Axes& axes) { return reduce(ReduceOp::minimum, x, axes); }
Value total(const Value& x, const Axes& axes) { return sum(widened(x), axes); }
Value product_of(const Value& x, const Axes& axes) {
  return reduce(ReduceOp::product, widened(x), axes);
}
Value sum_of_squares(const Value& x, const Axes& axes) {
  return sum(widened(x) * widened(x), axes);
}
Value l1_norm(const Value& x, const Axes& axes) { return total(abs(x), axes); }
Value l2_norm(const Value& x, const Axes& axes) { return sqrt(sum_of_squares(as_reals(x), axes)); }
Value log_sum(const Value& x, const Axes& axes) { return log(sum(as_reals(x), axes)); }

// The sum of narrower integers could wrap where their mean does not.
Value average(const Value& x, const Axes& axes) {
  const bool narrow = is_integer(x.dtype()) && x.dtype() != DType::u64;
  return mean(narrow ? cast(x, DType::i64) : x, axes);
}

Value log_sum_exp(const Value& input, const Axes& axes) {
  const Value x = as_reals(input);
  const Value highest = largest(x, axes);
  const Value shift = select(abs(highest) < kInfinity, highest, like(x, 0));
  return log(sum(exp(x - shift), axes)) + shift;
}

// NaN counts as the extreme, as in NumPy.
template <ReduceOp kOp>
Value lower_arg_extreme(const Node& node) {
  const Value& x = node.input(0);
  const int axis = node.axis_attr("axis", x.rank(), 0);
  const Value result = arg_reduce(kOp, x, axis, node.flag_attr("select_last_index"));
  return node.flag_attr("keepdims", true) ? result : squeeze(result, axis);
}

template <ReduceOp kOp>
Value lower_cumulative(const Node& node) {
  Value x = node.input(0);
  const int axis = node.axes(as_scalar(node.input(1)), x.rank()).front();
  if (node.flag_attr("reverse")) x = reverse(x, axis);
  if (node.flag_attr("exclusive")) {
    x = slice(pad(x, axis, 1, 0, like(x, kOp == ReduceOp::sum ? 0 : 1)), axis, 0, x.dim(axis));
  }
  x = scan(kOp, x, axis);
  return node.flag_attr("reverse") ? reverse(x, axis) : x;
}

constexpr std::string_view kReducing = "axes keepdims noop_with_empty_axes";

Value log_add_exp(const Value& a, const Value& b) {
  const Value high = maximum(a, b);
  return select(abs(high) < kInfinity, high + map(MapOp::log1p, {exp(minimum(a, b) - high)}), high);
}

// No one shift keeps every prefix in range, so prefixes of doubling length are combined.
Value lower_log_cum_sum_exp(const Node& node) {
  Value x = widened(node.input(0));
  const int axis = node.axis_attr("axis", x.rank(), 0);
  for (int64_t reach = 1; reach < x.dim(axis); reach *= 2) {
    x = log_add_exp(x, slice(pad(x, axis, reach, 0, like(x, -kInfinity)), axis, 0, x.dim(axis)));
  }
  return cast(x, node.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ArgMax", lower_arg_extreme<ReduceOp::maximum>, 1, "axis keepdims select_last_index"},
    {"ArgMin", lower_arg_extreme<ReduceOp::minimum>, 1, "axis keepdims select_last_index"},
    {"CumProd", lower_cumulative<ReduceOp::product>, 2, "exclusive reverse"},
    {"CumSum", lower_cumulative<ReduceOp::sum>, 2, "exclusive reverse"},
    {"LogCumSumExp", lower_log_cum_sum_exp, 1, "axis"},
    {"ReduceL1", lower_reduction<l1_norm>, 2, kReducing},
    {"ReduceL2", lower_reduction<l2_norm>, 2, kReducing},
    {"ReduceLogSum", lower_reduction<log_sum>, 2, kReducing},
    {"ReduceLogSumExp", lower_reduction<log_sum_exp>, 2, kReducing},
    {"ReduceMax", lower_reduction<largest>, 2, kReducing},
    {"ReduceMean", lower_reduction<average>, 2, kReducing},
    {"ReduceMin", lower_reduction<smallest>, 2, kReducing},
    {"ReduceProd", lower_reduction<product_of>, 2, kReducing},
    {"ReduceSum", lower_reduction<total>, 2, kReducing},
    {"ReduceSumSquare", lower_reduction<sum_of_squares>, 2, kReducing},
});

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace headrace::ops

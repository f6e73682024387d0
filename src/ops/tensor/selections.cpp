// Operators that pick elements by their values.
#include <array>

#include "ir/layout.h"
#include "lower/moves.h"
#include "ops/families.h"
#include "ops/text/strings.h"

namespace headrace::ops {
namespace {

Values lower_top_k(const Node& node) {
  const Value& x = node.input(0);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  const Dim k = node.opset() < 10 ? node.attr<int64_t>("k") : node.size(node.input(1));
  const Value indices = argsort(x, axis, k, node.flag_attr("largest", true));
  return {take_along(x, indices, axis), indices};
}

/// Where a boolean vector is true. Counting them ends the segment.
Value true_positions(const Node& node, const Value& mask) {
  const Dim count = max(node.size(sum(cast(mask, DType::i64), {0})), 0);
  return compact(mask, count);
}

Value lower_non_zero(const Node& node) {
  const Value& x = node.input(0);
  const Value positions = unsqueeze(true_positions(node, cast(flattened(x), DType::boolean)), 0);
  if (x.rank() <= 1) return slice(positions, 0, 0, x.rank());
  const auto column = [](const Shape& dims) { return unsqueeze(ir::size_vector(dims), 1); };
  return map(MapOp::remainder,
             {positions / column(ir::dense_layout(x.shape()).strides), column(x.shape())});
}

/// The input and the axis to work along. Without one, the input is flattened.
std::pair<Value, int> input_and_axis(const Node& node) {
  const Value x = node.has_attr("axis") ? node.input(0) : flattened(node.input(0));
  return {x, node.axis_attr("axis", x.rank(), 0)};
}

Value lower_compress(const Node& node) {
  const auto [x, axis] = input_and_axis(node);
  require_rank(node.input(1), "the condition", 0, 1);
  return take(x, true_positions(node, cast(flattened(node.input(1)), DType::boolean)), axis);
}

Value sorted_order(const Value& vector) { return argsort(vector, 0, vector.dim(0), false); }

/// The vector whose element `order[i]` is `values[i]`, where `order` is a permutation.
Value put_back(const Value& values, const Value& order) {
  const Value column = unsqueeze(values, 1);
  return flattened(scatter(filled(column.shape(), 0, column.dtype()), order, column, std::nullopt));
}

// Stable sorts by each column, last first, leave the rows in lexicographic order.
Value row_order(const Value& rows) {
  constexpr int64_t kWidest = 4096;
  const int64_t width = rows.dim(1).specialize();
  if (width > kWidest) {
    fail(ErrorKind::invalid_argument, "slices of {} elements are not supported, only up to {}",
         width, kWidest);
  }
  if (width == 1) return sorted_order(flattened(rows));
  Value order = ir::iota(rows.dim(0));
  for (int64_t column = width; column-- > 0;) {
    order = take(order, sorted_order(take(flattened(slice(rows, 1, column, 1)), order, 0)), 0);
  }
  return order;
}

/// Whether each row is the first, or differs from the one before it.
Value starts_a_run(const Value& rows) {
  const Value previous = take(rows, ir::iota(rows.dim(0)) + ir::integer_scalar(-1), 0);
  Value alike = equal(rows, previous);
  if (is_float(rows.dtype())) {
    alike = alike | (map(MapOp::is_nan, {rows}) & map(MapOp::is_nan, {previous}));
  }
  return flattened(reduce(ReduceOp::maximum, ~alike, {1})) | (ir::iota(rows.dim(0)) < 1);
}

Values unique_numbers(const Node& node) {
  const auto [x, axis] = input_and_axis(node);
  const Value rows = as_matrix(move_axis(x, axis, 0), 1);
  const Value order = row_order(rows);
  const Value is_start = starts_a_run(take(rows, order, 0));
  const Value starts = true_positions(node, is_start);
  const Value ends = slice(pad(starts, 0, 0, 1, ir::size_scalar(rows.dim(0))), 0, 1, starts.dim(0));
  Value first = take(order, starts, 0);
  Value counts = ends - starts;
  const DType counter = rows.dim(0) <= INT32_MAX ? DType::i32 : DType::i64;
  Value inverse =
      cast(put_back(scan(ReduceOp::sum, cast(is_start, counter), 0), order), DType::i64) - 1;
  if (!node.flag_attr("sorted", true)) {
    const Value as_met = sorted_order(first);
    first = take(first, as_met, 0);
    counts = take(counts, as_met, 0);
    inverse = take(put_back(ir::iota(as_met.dim(0)), as_met), inverse, 0);
  }
  return {take(x, first, axis), first, inverse, counts};
}

Values lower_unique(const Node& node) {
  if (node.any_input(0).dtype() != DType::string) return unique_numbers(node);
  const Values ranked = node.run({rank_strings}, {node.any_input(0)});
  Values results = unique_numbers(node.with_inputs({ranked[1]}));
  results[0] = take_elements(node, ranked[0], results[0]);
  return results;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Compress", moving<lower_compress>, 2, "axis"},
    {"NonZero", lower_non_zero},
    {"TopK", lower_top_k, 2, "axis k largest sorted"},
    {"Unique", lower_unique, 1, "axis sorted"},
});

}  // namespace

std::span<const Operator> selection_operators() { return kOperators; }

}  // namespace headrace::ops

// Writing elements by index. Gathering from the targets' numbers checks each index.
#include <algorithm>
#include <array>

#include "lower/moves.h"
#include "ops/families.h"
#include "ops/nn/kv_cache.h"
#include "ops/tensor/gathers.h"

namespace headrace::ops {
namespace {

/// The row-major number of each position of `shape`.
Value numbered(const Shape& shape) { return reshape(ir::iota(product(shape)), shape); }

Value scatter_mean(const Value& data, const Value& rows, const Value& updates) {
  const DType wide = is_float(data.dtype()) ? accumulation_type(data.dtype()) : DType::i64;
  const Value sums = scatter(cast(data, wide), rows, cast(updates, wide), ReduceOp::sum);
  const Value counts = scatter(filled({data.dim(0), 1}, 1, wide), rows,
                               filled({rows.dim(0), 1}, 1, wide), ReduceOp::sum);
  return cast((is_float(wide) ? sums : sums - floor_mod(sums, counts)) / counts, data.dtype());
}

/// Writes `updates` to the slices of `data`, from `axis` on, that `rows` number.
Value scatter_slices(const Node& node, const Value& data, int axis, const Value& rows,
                     const Value& updates) {
  Shape expected = rows.shape();
  expected.insert(expected.end(), data.shape().begin() + axis, data.shape().end());
  if (updates.shape() != expected) {
    fail(ErrorKind::invalid_argument, "the updates have shape {}, but the indices call for {}",
         updates.shape(), expected);
  }
  const Value table = as_matrix(data, axis);
  const Value slices = as_matrix(updates, rows.rank());
  const auto reduction =
      node.choice_attr("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean")
    return reshape(scatter_mean(table, flattened(rows), slices), data.shape());

  const bool logical = data.dtype() == DType::boolean;
  std::optional<ReduceOp> combine;
  if (reduction == "add") combine = logical ? ReduceOp::maximum : ReduceOp::sum;
  if (reduction == "mul") combine = logical ? ReduceOp::minimum : ReduceOp::product;
  if (reduction == "max") combine = ReduceOp::maximum;
  if (reduction == "min") combine = ReduceOp::minimum;
  return reshape(scatter(table, flattened(rows), slices, combine), data.shape());
}

Value lower_scatter_elements(const Node& node) {
  const Value& data = node.input(0);
  const int axis = node.axis_attr("axis", data.rank(), 0);
  const Value rows = gather_elements(numbered(data.shape()), node.input(1), axis);
  return scatter_slices(node, data, data.rank(), rows, node.input(2));
}

Value lower_scatter_nd(const Node& node) {
  const Value &data = node.input(0), &indices = node.input(1);
  const auto axis = static_cast<int>(std::min<int64_t>(indices.dim(-1).specialize(), data.rank()));
  const Value targets = numbered({data.shape().begin(), data.shape().begin() + axis});
  return scatter_slices(node, data, axis, gather_tuples(targets, indices, 0), node.input(2));
}

Value lower_tensor_scatter(const Node& node) {
  const Value& cache = node.input(0);
  const Value& update = node.input(1);
  const Value starts = node.optional_input(2);
  const int axis = node.axis_attr("axis", cache.rank(), -2);
  Value positions = iota_along(axis, axis + 1, update.dim(axis));
  const bool is_circular = node.choice_attr("mode", {"linear", "circular"}) == "circular";
  if (starts) {
    const Value first = is_circular ? starts : checked_lengths(starts, cache.dim(axis));
    positions = positions + with_rank(flattened(first), axis + 1);
  }
  if (is_circular) positions = floor_mod(positions, ir::size_scalar(cache.dim(axis)));

  const Value targets = numbered({cache.shape().begin(), cache.shape().begin() + axis + 1});
  return scatter_slices(node, cache, axis + 1, take_along(targets, positions, axis), update);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Scatter", moving<lower_scatter_elements>, 3, "axis"},
    {"ScatterElements", moving<lower_scatter_elements>, 3, "axis reduction"},
    {"ScatterND", moving<lower_scatter_nd>, 3, "reduction"},
    {"TensorScatter", moving<lower_tensor_scatter>, 3, "axis mode"},
});

}  // namespace

std::span<const Operator> scatter_operators() { return kOperators; }

}  // namespace headrace::ops

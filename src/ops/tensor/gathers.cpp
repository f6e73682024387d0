// Reading elements by index.
#include "ops/tensor/gathers.h"

#include <array>

#include "lower/moves.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_gather(const Node& node) {
  const Value& data = node.input(0);
  return take(data, node.input(1), node.axis_attr("axis", data.rank(), 0));
}

Value lower_gather_elements(const Node& node) {
  const Value& data = node.input(0);
  return gather_elements(data, node.input(1), node.axis_attr("axis", data.rank(), 0));
}

Value lower_gather_nd(const Node& node) {
  return gather_tuples(node.input(0), node.input(1), node.int_attr("batch_dims", 0));
}

Value lower_reverse_sequence(const Node& node) {
  const Value &x = node.input(0), &lengths = node.input(1);
  const int batch = node.axis_attr("batch_axis", x.rank(), 1);
  const int time = node.axis_attr("time_axis", x.rank(), 0);
  if (batch == time || lengths.shape() != Shape{x.dim(batch)}) {
    fail(ErrorKind::invalid_argument,
         "lengths of shape {} do not fit shape {} with time on axis {}", lengths.shape(), x.shape(),
         time);
  }
  const Value step = iota_along(time, x.rank(), x.dim(time));
  const Value length = with_rank(lengths, x.rank() - batch);
  return take_along(x, select(step < length, length - step - 1, step), time);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gather", moving<lower_gather>, 2, "axis"},
    {"GatherElements", moving<lower_gather_elements>, 2, "axis"},
    {"GatherND", moving<lower_gather_nd>, 2, "batch_dims"},
    {"ReverseSequence", moving<lower_reverse_sequence>, 2, "batch_axis time_axis"},
});

}  // namespace

Value gather_elements(Value data, const Value& indices, int axis) {
  require_rank(indices, "indices", data.rank(), data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other == axis) continue;
    if (indices.dim(other) > data.dim(other)) {
      fail(ErrorKind::invalid_argument, "indices of shape {} reach beyond data of shape {}",
           indices.shape(), data.shape());
    }
    data = slice(data, other, 0, indices.dim(other));
  }
  return take_along(data, indices, axis);
}

Value gather_tuples(const Value& data, const Value& indices, int64_t batch_dims) {
  const int64_t length = indices.dim(-1).specialize();
  if (batch_dims < 0 || batch_dims >= indices.rank() || length < 1 ||
      length > data.rank() - batch_dims) {
    fail(ErrorKind::invalid_argument, "indices of shape {} with {} batch axes do not fit shape {}",
         indices.shape(), batch_dims, data.shape());
  }
  const int batch = static_cast<int>(batch_dims);
  const int last = indices.rank() - 1;
  Value table = data;
  Values coordinates;
  for (int k = 0; k < length; ++k) {
    table = move_axis(table, batch, data.rank() - 1);
    coordinates.push_back(with_rank(squeeze(slice(indices, last, k, 1), last),
                                    last + data.rank() - batch - static_cast<int>(length)));
  }
  for (int axis = batch; axis < last; ++axis) table = unsqueeze(table, batch);
  return gather(table, coordinates);
}

std::span<const Operator> gather_operators() { return kOperators; }

}  // namespace headrace::ops

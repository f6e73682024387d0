// Leaves and views.
#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "base/elements.h"
#include "base/fail.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "ir/storage.h"

namespace headrace::ir {

Value input(int index, DType dtype, Shape shape) {
  return {Input{index}, {}, dtype, std::move(shape)};
}

Value constant(Tensor tensor) {
  const Key contents = digest({static_cast<const char*>(tensor.data()), tensor.byte_count()});
  return stored(std::move(tensor), contents);
}

Value weight(Tensor tensor, int64_t ordinal) {
  if (tensor.element_count() <= kMostFoldedElements) return constant(std::move(tensor));
  return stored(std::move(tensor), key_of("weight", ordinal), /*is_weight=*/true);
}

Value scalar(double value, DType dtype) {
  return constant(from_reals(dtype, {}, std::array{value}));
}

Value integer_scalar(int64_t value, DType dtype) {
  return constant(from_integers(dtype, {}, std::array{value}));
}

Value size_scalar(const Dim& dim) { return apply(Sizes{{dim}}, {}, DType::i64, {}); }

Value size_vector(const std::vector<Dim>& dims) {
  return apply(Sizes{dims}, {}, DType::i64, {std::ssize(dims)});
}

Value iota(const Dim& count) { return apply(Iota{}, {}, DType::i64, {count}); }

Value positions(const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return broadcast_to(reshape(iota(shape[axis]), line), shape);
}

Value reshape(const Value& x, Shape shape) {
  if (x.element_count() != product(shape)) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} to {}: they differ in size", x.shape(),
         shape);
  }
  return apply(Reshape{}, {x}, x.dtype(), std::move(shape));
}

Value permute(const Value& x, Axes order) {
  if (!std::ranges::is_permutation(order, identity_order(x.rank()))) {
    fail(ErrorKind::invalid_argument, "[{}] is not an order of the axes of shape {}", join(order),
         x.shape());
  }
  Shape shape;
  for (const int axis : order) shape.push_back(x.dim(axis));
  return apply(Permute{std::move(order)}, {x}, x.dtype(), std::move(shape));
}

Value move_axis(const Value& x, int from, int to) {
  expect(from >= 0 && from < x.rank() && to >= 0 && to < x.rank(), "axes within the rank");
  Axes order = identity_order(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, std::move(order));
}

Value slice(const Value& x, int axis, const Dim& start, const Dim& count, int64_t step) {
  expect(axis >= 0 && axis < x.rank(), "an axis within the rank");
  const __int128 last = start.sample() + __int128{count.sample() - 1} * step;
  const int64_t size = x.dim(axis).sample();
  expect(count.sample() == 0 || (count.sample() > 0 && start.sample() >= 0 &&
                                 start.sample() < size && last >= 0 && last < size),
         "a slice within its axis");
  Shape shape = x.shape();
  shape[axis] = count;
  return apply(Slice{axis, start, count.is(1) ? 1 : step}, {x}, x.dtype(), std::move(shape));
}

Value unsqueeze(const Value& x, int axis) {
  expect(axis >= 0 && axis <= x.rank(), "an axis within the rank");
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value squeeze(const Value& x, int axis) {
  if (x.dim(axis) != 1) {
    fail(ErrorKind::invalid_argument, "cannot squeeze axis {} of shape {}: its size is not 1", axis,
         x.shape());
  }
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return apply(Reshape{}, {x}, x.dtype(), std::move(shape));
}

Value merge_axes(const Value& x, int first, int last) {
  expect(first >= 0 && first <= last && last <= x.rank(), "axes within the rank");
  Shape shape = x.shape();
  const Dim merged = product(std::span(shape).subspan(first, last - first));
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last), merged);
  return reshape(x, std::move(shape));
}

// Equality is asked before being 1, so that a sample of 1 x 1 still compiles for every size.
Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& size = result[result.size() - shorter.size() + i];
    const Dim& other = shorter[i];
    if (other.is(1)) continue;
    if (size.is(1)) {
      size = other;
    } else if (size == other) {
      if (other.is_constant()) size = other;
    } else if (size == 1) {
      size = other;
    } else if (other != 1) {
      fail(ErrorKind::invalid_argument, "shapes {} and {} do not broadcast", a, b);
    }
  }
  return result;
}

Value broadcast_to(const Value& x, const Shape& shape) {
  const auto refuse = [&] {
    fail(ErrorKind::invalid_argument, "shape {} does not broadcast to {}", x.shape(), shape);
  };
  if (x.shape().size() > shape.size()) refuse();
  Shape aligned = x.shape();
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (aligned[i].is(1) || aligned[i] == shape[i]) continue;
    if (aligned[i] != 1) refuse();
    aligned[i] = 1;
  }
  return apply(Broadcast{}, {apply(Reshape{}, {x}, x.dtype(), aligned)}, x.dtype(), shape);
}

Axes identity_order(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Axes inverse_order(const Axes& order) {
  Axes inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int>(i);
  return inverse;
}

}  // namespace headrace::ir

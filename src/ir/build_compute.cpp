// The primitives that compute, with their type and shape rules.
#include <algorithm>
#include <span>
#include <utility>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/decide_sizes.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

void require_one_type(std::span<const Value> operands) {
  for (const Value& operand : operands) {
    if (operand.dtype() != operands.front().dtype()) {
      fail(ErrorKind::invalid_model, "operands are {} and {}, but must have one type",
           operands.front().dtype(), operand.dtype());
    }
  }
}

void require_type(bool allowed, const Value& x, const std::string& operation) {
  if (!allowed) fail(ErrorKind::invalid_model, "{} is not defined on {}", operation, x.dtype());
}

void require_axis(const Value& x, int axis) { static_cast<void>(x.dim(axis)); }

bool is_defined_on(MapOp op, DType dtype) {
  if (needs_floats(op)) return is_float(dtype);
  switch (op) {
    case MapOp::bit_not:
    case MapOp::bit_and:
    case MapOp::bit_or:
    case MapOp::bit_xor: return !is_float(dtype);
    case MapOp::shift_left:
    case MapOp::shift_right: return is_integer(dtype);
    case MapOp::minimum:
    case MapOp::maximum:
    case MapOp::select: return true;
    default: return gives_boolean(op) || dtype != DType::boolean;
  }
}

Shape with_size(Shape shape, int axis, const Dim& size) {
  shape[axis] = size;
  return shape;
}

/// Applies a primitive that works along the last axis to another one.
Value along(int axis, const Value& x, Primitive primitive, DType dtype, const Dim& count) {
  const int last = x.rank() - 1;
  const Value moved = move_axis(x, axis, last);
  const Shape shape = with_size(moved.shape(), last, count);
  return move_axis(apply(std::move(primitive), {moved}, dtype, shape), last, axis);
}

Shape windowed_shape(const Value& x, const Window& window, const Shape& positions,
                     const Dim& channels) {
  if (window.size.empty() || window.size.size() > 3) {
    fail(ErrorKind::unsupported, "a window over {} axes is not supported, only over 1 to 3",
         window.size.size());
  }
  expect(x.shape().size() == window.size.size() + 2 && positions.size() == window.size.size(),
         "a window over every spatial axis");
  Shape shape = positions;
  shape.insert(shape.begin(), x.dim(0));
  shape.push_back(channels);
  return shape;
}

Value checked_images(const Value& x, const Value& images) {
  return take(iota(x.dim(0)), images, 0);
}

/// As `Eliminate` takes them.
Value square_matrices(const Value& x) {
  if (x.rank() < 2 || x.dim(-1) != x.dim(-2) || !is_float(x.dtype())) {
    fail(ErrorKind::invalid_argument, "the input is {} {}, but must be square matrices of floats",
         x.dtype(), x.shape());
  }
  return cast(merge_axes(x, 0, x.rank() - 2), DType::f64);
}

Value matmul_giving(DType dtype, const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail(ErrorKind::invalid_argument, "cannot multiply shapes {} and {}: one is a scalar",
         a.shape(), b.shape());
  }
  if (a.rank() == 1 || b.rank() == 1) {
    const Value result = a.rank() == 1 ? matmul_giving(dtype, unsqueeze(a, 0), b)
                                       : matmul_giving(dtype, a, unsqueeze(b, 1));
    return squeeze(result, result.rank() - (a.rank() == 1 && b.rank() > 1 ? 2 : 1));
  }
  if (a.dim(-1) != b.dim(-2)) {
    fail(ErrorKind::invalid_argument, "A has {} columns but B has {} rows (shapes {} and {})",
         a.dim(-1), b.dim(-2), a.shape(), b.shape());
  }
  const Shape batch = broadcast_shapes({a.shape().begin(), a.shape().end() - 2},
                                       {b.shape().begin(), b.shape().end() - 2});
  const auto matrices = [&](const Dim& rows, const Dim& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Shape shape = matrices(a.dim(-2), b.dim(-1));

  // With one matrix on the right, the whole batch is a single matmul.
  if (std::all_of(b.shape().begin(), b.shape().end() - 2, [](const Dim& d) { return d.is(1); })) {
    const Value rows = merge_axes(a, 0, a.rank() - 1);
    const Value matrix = reshape(b, {b.dim(-2), b.dim(-1)});
    return reshape(apply(MatMul{}, {rows, matrix}, dtype, {rows.dim(0), b.dim(-1)}), shape);
  }
  return apply(MatMul{},
               {broadcast_to(a, matrices(a.dim(-2), a.dim(-1))),
                broadcast_to(b, matrices(b.dim(-2), b.dim(-1)))},
               dtype, shape);
}

Value conv_giving(DType dtype, const Value& x, const Value& weights, const Conv& conv,
                  const Shape& positions) {
  const auto& [window, groups] = conv;
  // Kernels are specialised on the weights' shape.
  Shape fixed;
  for (const Dim& size : weights.shape()) fixed.emplace_back(size.specialize());
  if (groups < 1 || fixed.front().sample() % groups != 0) {
    fail(ErrorKind::invalid_model, "{} filters do not divide into {} groups", fixed.front(),
         groups);
  }
  if (x.dim(-1) != fixed.back() * groups) {
    fail(ErrorKind::invalid_argument, "the input has {} channels but the weights expect {}",
         x.dim(-1), fixed.back() * groups);
  }
  Shape shape = windowed_shape(x, window, positions, fixed.front());
  expect(weights.rank() == x.rank() &&
             std::equal(window.size.begin(), window.size.end(), fixed.begin() + 1),
         "a window of the weights' size");
  return apply(conv, {x, weights}, dtype, std::move(shape));
}

}  // namespace

Value map(MapOp op, std::vector<Value> operands) {
  expect(std::cmp_equal(operands.size(), arity(op)) && op != MapOp::cast && op != MapOp::quantize,
         "the map's operands");
  const bool selects = op == MapOp::select;
  if (selects && operands[0].dtype() != DType::boolean) {
    fail(ErrorKind::invalid_model, "the condition is {}, but must be bool", operands[0].dtype());
  }
  require_one_type(std::span(operands).subspan(selects ? 1 : 0));
  const DType dtype = operands.back().dtype();
  require_type(is_defined_on(op, dtype), operands.back(), to_string(op));

  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  const DType result = gives_boolean(op) ? DType::boolean : dtype;
  if (Value decided = decide_map(op, operands)) return wrapped(decided);
  return wrapped(apply(Map{op}, std::move(operands), result, std::move(shape)));
}

Value cast(const Value& x, DType dtype) {
  if (dtype == DType::boolean && x.is<Sizes>()) {
    return map(MapOp::bit_not, {map(MapOp::equal, {x, integer_scalar(0, x.dtype())})});
  }
  if (Value decided = decide_cast(x, dtype)) return decided;
  return wrapped(apply(Map{MapOp::cast}, {x}, dtype, x.shape()));
}

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  return map(MapOp::select, {condition, if_true, if_false});
}

Value operator-(const Value& x) { return map(MapOp::negate, {x}); }
Value operator+(const Value& a, const Value& b) { return map(MapOp::add, {a, b}); }
Value operator-(const Value& a, const Value& b) { return map(MapOp::subtract, {a, b}); }
Value operator*(const Value& a, const Value& b) { return map(MapOp::multiply, {a, b}); }
Value operator/(const Value& a, const Value& b) { return map(MapOp::divide, {a, b}); }
Value operator+(const Value& a, double b) { return a + scalar(b, a.dtype()); }
Value operator-(const Value& a, double b) { return a - scalar(b, a.dtype()); }
Value operator*(const Value& a, double b) { return a * scalar(b, a.dtype()); }
Value operator/(const Value& a, double b) { return a / scalar(b, a.dtype()); }
Value operator-(double a, const Value& b) { return scalar(a, b.dtype()) - b; }
Value operator/(double a, const Value& b) { return scalar(a, b.dtype()) / b; }

Value concat(std::vector<Value> parts, int axis) {
  require_one_type(parts);
  const Value first = parts.front();
  require_axis(first, axis);
  Shape shape = with_size(first.shape(), axis, 0);
  for (const Value& part : parts) {
    if (part.rank() != first.rank() || with_size(part.shape(), axis, shape[axis]) != shape) {
      fail(ErrorKind::invalid_argument, "shapes {} and {} differ in more than axis {}",
           first.shape(), part.shape(), axis);
    }
    shape[axis] = shape[axis] + part.dim(axis);
  }
  return apply(Concat{axis}, std::move(parts), first.dtype(), std::move(shape));
}

Value gather(const Value& data, std::vector<Value> indices) {
  expect(indices.size() <= data.shape().size(), "an axis for each index");
  const auto indexed = data.shape().end() - std::ssize(indices);
  Shape shape(data.shape().begin(), indexed);
  for (const Value& index : indices) {
    require_type(is_integer(index.dtype()), index, "indexing");
    shape = broadcast_shapes(shape, index.shape());
  }
  for (Value& index : indices) index = broadcast_to(cast(index, DType::i64), shape);
  Shape data_shape = shape;
  data_shape.insert(data_shape.end(), indexed, data.shape().end());
  indices.insert(indices.begin(), broadcast_to(data, data_shape));
  return apply(Gather{}, std::move(indices), data.dtype(), std::move(shape));
}

Value take(const Value& data, const Value& indices, int axis) {
  require_axis(data, axis);
  const Value table = move_axis(data, axis, data.rank() - 1);
  Shape table_shape = table.shape(), index_shape = indices.shape();
  table_shape.insert(table_shape.begin() + axis, indices.rank(), 1);
  index_shape.insert(index_shape.end(), data.rank() - 1 - axis, 1);
  return gather(reshape(table, table_shape), {reshape(indices, index_shape)});
}

Value take_along(const Value& data, const Value& indices, int axis) {
  require_axis(data, axis);
  return gather(unsqueeze(move_axis(data, axis, data.rank() - 1), axis), {indices});
}

Value scatter(const Value& data, const Value& rows, const Value& updates,
              std::optional<ReduceOp> combine) {
  require_one_type(std::vector{data, updates});
  expect(data.rank() == 2 && rows.rank() == 1 && rows.dtype() == DType::i64, "rows to scatter");
  if (updates.shape() != Shape{rows.dim(0), data.dim(1)}) {
    fail(ErrorKind::invalid_argument, "updates of shape {} do not fill {} slices of {} elements",
         updates.shape(), rows.dim(0), data.dim(1));
  }
  return apply(Scatter{combine}, {data, rows, updates}, data.dtype(), data.shape());
}

// Each run of adjacent axes is merged and reduced as one, innermost first.
Value reduce(ReduceOp op, const Value& x, Axes axes) {
  require_type(is_defined_on(as_map(op), x.dtype()), x, to_string(Reduce{op, 0}));
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  Value result = x;
  Shape shape = x.shape();
  for (const int axis : axes) {
    require_axis(x, axis);
    shape[axis] = 1;
  }
  while (!axes.empty()) {
    const int last = axes.back() + 1;
    int first = last;
    for (; !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    const Value merged = merge_axes(result, first, last);
    result = apply(Reduce{op, first}, {merged}, x.dtype(), with_size(merged.shape(), first, 1));
  }
  return wrapped(reshape(result, shape));
}

Value mean(const Value& x, const Axes& axes) {
  const DType wide = accumulation_type(x.dtype());
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return cast(reduce(ReduceOp::sum, cast(x, wide), axes) / cast(size_scalar(count), wide),
              x.dtype());
}

Value scan(ReduceOp op, const Value& x, int axis) {
  require_type(is_defined_on(as_map(op), x.dtype()), x, "a running " + to_string(as_map(op)));
  require_axis(x, axis);
  return apply(Scan{op, axis}, {x}, x.dtype(), x.shape());
}

Value arg_reduce(ReduceOp op, const Value& x, int axis, bool takes_last) {
  if (x.dim(axis) == 0)
    fail(ErrorKind::invalid_argument, "axis {} of shape {} is empty", axis, x.shape());
  return apply(ArgReduce{op, axis, takes_last}, {x}, DType::i64, with_size(x.shape(), axis, 1));
}

Value normalize(NormKind kind, const Value& x, int axis, double epsilon) {
  const Normalize primitive{kind, epsilon};
  require_type(is_float(x.dtype()), x, to_string(primitive));
  return along(axis, x, primitive, x.dtype(), x.dim(axis));
}

Value argsort(const Value& x, int axis, const Dim& count, bool descending) {
  if (count < 0 || count > x.dim(axis)) {
    fail(ErrorKind::invalid_argument, "cannot take {} elements from axis {} of shape {}", count,
         axis, x.shape());
  }
  return along(axis, x, ArgSort{descending}, DType::i64, count);
}

Value compact(const Value& mask, const Dim& count) {
  expect(mask.rank() == 1 && mask.dtype() == DType::boolean, "a vector of booleans");
  return apply(Compact{}, {mask}, DType::i64, {count});
}

Value resample(const Value& x, int axis, const Value& positions, const Value& weights) {
  expect(positions.rank() == 2 && positions.dtype() == DType::i64, "a table of positions");
  return apply(Resample{axis}, {x, positions, broadcast_to(weights, positions.shape())},
               weights.dtype(), with_size(x.shape(), axis, positions.dim(0)));
}

Value sample(const Sample& how, const Value& x, const Value& points, const Value& images) {
  require_type(is_float(x.dtype()), x, "sampling");
  expect(points.rank() == 3 && points.dim(2).is(x.rank() - 2), "a coordinate for each axis");
  std::vector operands{x, cast(points, accumulation_type(x.dtype()))};
  if (images) operands.push_back(checked_images(x, images));
  return apply(how, std::move(operands), x.dtype(), {points.dim(0), points.dim(1), x.dim(-1)});
}

Value region_pool(RegionPool::Method method, const Value& x, const Value& regions,
                  const Value& images, int64_t rows, int64_t columns) {
  require_type(is_float(x.dtype()), x, "pooling regions");
  return apply(RegionPool{method},
               {x, cast(regions, accumulation_type(x.dtype())), checked_images(x, images)},
               x.dtype(), {regions.dim(0), rows, columns, x.dim(-1)});
}

Value squared_distances(const Value& a, const Value& b) {
  require_one_type(std::vector{a, b});
  expect(a.dtype() == DType::f32 || a.dtype() == DType::f64, "float32 or float64");
  if (a.rank() != 2 || b.rank() != 2 || a.dim(1) != b.dim(1)) {
    fail(ErrorKind::invalid_argument,
         "the inputs have shapes {} and {}, but must be matrices with as many columns", a.shape(),
         b.shape());
  }
  return apply(Distances{}, {a, permute(b, {1, 0})}, a.dtype(), {a.dim(0), b.dim(0)});
}

Value inverse(const Value& x) {
  const Value matrices = square_matrices(x);
  const Value inverses = apply(Eliminate{true}, {matrices}, DType::f64, matrices.shape());
  return cast(reshape(inverses, x.shape()), x.dtype());
}

Value determinant(const Value& x) {
  const Value matrices = square_matrices(x);
  const Value products = apply(Eliminate{false}, {matrices}, DType::f64, {matrices.dim(0)});
  return cast(reshape(products, {x.shape().begin(), x.shape().end() - 2}), x.dtype());
}

Value matmul(const Value& a, const Value& b) {
  require_one_type(std::vector{a, b});
  require_type(a.dtype() != DType::boolean, a, "a matrix product");
  return matmul_giving(a.dtype(), a, b);
}

Value conv(const Value& x, const Value& weights, Window window, int64_t groups,
           const Shape& positions) {
  require_one_type(std::vector{x, weights});
  require_type(is_float(x.dtype()), x, "a convolution");
  return conv_giving(x.dtype(), x, weights, {std::move(window), groups}, positions);
}

Value int8_matmul(const Value& a, const Value& b) {
  expect(a.dtype() == DType::u8 && b.dtype() == DType::i8, "uint8 by int8");
  return matmul_giving(DType::i32, a, b);
}

Value int8_conv(const Value& x, const Value& weights, Window window, int64_t groups,
                const Shape& positions) {
  expect(x.dtype() == DType::u8 && weights.dtype() == DType::i8, "uint8 by int8");
  return conv_giving(DType::i32, x, weights, {std::move(window), groups}, positions);
}

Value pool(ReduceOp op, const Value& x, Window window, const Shape& positions) {
  require_type(x.dtype() != DType::boolean, x, "pooling");
  Shape shape = windowed_shape(x, window, positions, x.dim(-1));
  return apply(Pool{op, std::move(window)}, {x}, x.dtype(), std::move(shape));
}

}  // namespace headrace::ir

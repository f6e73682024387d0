// The vocabulary that operators are written in.
//
// These functions check types and shapes, throw with real values, and may leave guards. Their
// results are already simplified (see ir/simplify.h). Axes are non-negative.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

// ---- Leaves

Value input(int index, DType dtype, Shape shape);
Value constant(Tensor tensor);
/// A weight of the model. `ordinal` identifies a large one, which spares hashing its elements.
Value weight(Tensor tensor, int64_t ordinal);
Value scalar(double value, DType dtype);
Value integer_scalar(int64_t value, DType dtype = DType::i64);
/// The int64 scalar `dim`.
Value size_scalar(const Dim& dim);
/// The int64 vector of `dims`.
Value size_vector(const std::vector<Dim>& dims);
Value iota(const Dim& count);
/// int64 of `shape`, holding each element's position along `axis`.
Value positions(const Shape& shape, int axis);

// ---- Views

Value reshape(const Value& x, Shape shape);
Value permute(const Value& x, Axes order);
Value move_axis(const Value& x, int from, int to);
/// `count` elements from `start` on, `step` apart. The caller has made sure that they exist.
Value slice(const Value& x, int axis, const Dim& start, const Dim& count, int64_t step = 1);
Value unsqueeze(const Value& x, int axis);
Value squeeze(const Value& x, int axis);
/// Merges the axes from `first` up to, not including, `last` into one.
Value merge_axes(const Value& x, int first, int last);
/// NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Value broadcast_to(const Value& x, const Shape& shape);

// ---- Element-wise. Operands broadcast, and a number takes the other operand's type.

Value map(MapOp op, std::vector<Value> operands);
Value cast(const Value& x, DType dtype);
Value select(const Value& condition, const Value& if_true, const Value& if_false);

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value operator-(double a, const Value& b);
Value operator/(double a, const Value& b);

// ---- Moving data

Value concat(std::vector<Value> parts, int axis);
/// The general gather. `data` is `[outer..., n_0, ..., n_k]` for k + 1 integer `indices`; its outer
/// axes and the indices broadcast together to the result's shape.
Value gather(const Value& data, std::vector<Value> indices);
/// NumPy's `take`: `axis` of `data` is replaced by the axes of `indices`.
Value take(const Value& data, const Value& indices, int axis);
/// NumPy's `take_along_axis`.
Value take_along(const Value& data, const Value& indices, int axis);
Value scatter(const Value& data, const Value& rows, const Value& updates,
              std::optional<ReduceOp> combine);

// ---- Along axes

/// Leaves each of `axes` with size 1.
Value reduce(ReduceOp op, const Value& x, Axes axes);
/// Accumulates half types in float32.
Value mean(const Value& x, const Axes& axes);
/// Leaves `axis` with size 1.
Value arg_reduce(ReduceOp op, const Value& x, int axis, bool takes_last = false);
Value scan(ReduceOp op, const Value& x, int axis);
Value normalize(NormKind kind, const Value& x, int axis, double epsilon = 0);
Value argsort(const Value& x, int axis, const Dim& count, bool descending);
/// Where the vector `mask` is true, which it is `count` times.
Value compact(const Value& mask, const Dim& count);

// ---- Resampling. The primitives describe their operands.

Value resample(const Value& x, int axis, const Value& positions, const Value& weights);
/// `images` may be no value. Here and below, one that is out of range is an error.
Value sample(const Sample& how, const Value& x, const Value& points, const Value& images = {});
Value region_pool(RegionPool::Method method, const Value& x, const Value& regions,
                  const Value& images, int64_t rows, int64_t columns);

// ---- Matmuls, convolutions and pools

/// NumPy's `matmul`.
Value matmul(const Value& a, const Value& b);
/// NHWC, as `Conv` describes. `positions` is the spatial shape of the result.
Value conv(const Value& x, const Value& weights, Window window, int64_t groups,
           const Shape& positions);
/// As `matmul` and `conv`, of uint8 by int8 and giving int32. ir/quantized.h builds on these.
Value int8_matmul(const Value& a, const Value& b);
Value int8_conv(const Value& x, const Value& weights, Window window, int64_t groups,
                const Shape& positions);
Value pool(ReduceOp op, const Value& x, Window window, const Shape& positions);

/// Between each row of `a` and each row of `b`.
Value squared_distances(const Value& a, const Value& b);
/// Of each square matrix in the last two axes, computed in float64.
Value inverse(const Value& x);
Value determinant(const Value& x);

Axes identity_order(int rank);
Axes inverse_order(const Axes& order);

}  // namespace headrace::ir

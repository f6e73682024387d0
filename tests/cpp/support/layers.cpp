#include "support/layers.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/elements.h"

namespace headrace::test {

using ir::MapOp;
using ir::Value;

namespace {

Fill fan_in(int64_t terms) { return Fill::normal(1 / std::sqrt(static_cast<double>(terms))); }

Value scaled_norm(Graph& graph, const Value& x) {
  const Sizes row{x.dim(-1).sample()};
  const Value scale = graph.weight(x.dtype(), row, Fill::normal(0.1, 1));
  return spelled_out_layer_norm(x) * scale + graph.weight(x.dtype(), row, Fill::normal(0.1));
}

}  // namespace

Value linear(Graph& graph, const Value& x, int64_t columns) {
  const int64_t k_size = x.dim(-1).sample();
  const Value product = matmul(x, graph.weight(x.dtype(), {k_size, columns}, fan_in(k_size)));
  return product + graph.weight(x.dtype(), {columns}, Fill::normal(0.3));
}

Value relu(const Value& x) { return map(MapOp::maximum, {x, ir::scalar(0, x.dtype())}); }

Value spelled_out_gelu(const Value& x) {
  return x * (map(MapOp::erf, {x / std::numbers::sqrt2}) + 1) * 0.5;
}

Value spelled_out_layer_norm(const Value& x) {
  const ir::Axes last{x.rank() - 1};
  const Value deviation = x - mean(x, last);
  return deviation / map(MapOp::sqrt, {mean(deviation * deviation, last) + 1e-3});
}

Value softmax(const Value& x) { return normalize(ir::NormKind::softmax, x, x.rank() - 1); }

Value causal_bias(DType dtype, const Dim& queries, const Dim& keys) {
  const Value query = unsqueeze(ir::iota(queries) + ir::size_scalar(keys - queries), 1);
  return select(map(MapOp::less_equal, {unsqueeze(ir::iota(keys), 0), query}), ir::scalar(0, dtype),
                ir::scalar(-std::numeric_limits<double>::infinity(), dtype));
}

Value attention(const Value& q, const Value& k, const Value& v, const Value& bias,
                bool zero_undefined_rows) {
  const Value scores =
      matmul(q, permute(k, {0, 1, 3, 2})) / std::sqrt(static_cast<double>(q.dim(-1).sample()));
  Value weights = softmax(bias ? scores + bias : scores);
  if (zero_undefined_rows) {
    weights = select(map(MapOp::is_nan, {weights}), ir::scalar(0, q.dtype()), weights);
  }
  return matmul(weights, v);
}

Value encoder_layer(Graph& graph, const Value& x, const Value& mask, int64_t heads) {
  const int64_t hidden = x.dim(2).sample();
  const auto projection = [&] {
    const Shape split{x.dim(0), x.dim(1), heads, hidden / heads};
    return permute(reshape(linear(graph, x, hidden), split), {0, 2, 1, 3});
  };
  const Value q = projection(), k = projection(), v = projection();
  const Value mixed = attention(q, k, v, reshape(mask, {x.dim(0), 1, 1, x.dim(1)}), true);
  const Value joined = reshape(permute(mixed, {0, 2, 1, 3}), x.shape());
  const Value y = scaled_norm(graph, linear(graph, joined, hidden) + x);
  const Value wide = spelled_out_gelu(linear(graph, y, 2 * hidden));
  return scaled_norm(graph, linear(graph, wide, hidden) + y);
}

ir::Window Sliding::window(const Value& x) const {
  const size_t rank = x.shape().size() - 2;
  return {Sizes(rank, size), Sizes(rank, stride), Sizes(rank, dilation), Shape(rank, pad)};
}

Shape Sliding::positions(const Value& x) const {
  Shape shape;
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    shape.push_back(floor_div(x.dim(axis) + (2 * pad - (size - 1) * dilation - 1), stride) + 1);
  }
  return shape;
}

Value convolution(Graph& graph, const Value& x, int64_t filters, Sliding sliding, int64_t groups) {
  Sizes shape(x.rank(), sliding.size);
  shape.front() = 1;
  shape.back() = x.dim(-1).sample() / groups;
  const Fill fill = fan_in(product(to_dims(shape)).sample());
  shape.front() = filters;
  const Value y = conv(x, graph.weight(x.dtype(), shape, fill), sliding.window(x), groups,
                       sliding.positions(x));
  return y + graph.weight(x.dtype(), {filters}, Fill::normal(0.3));
}

ir::Value group_norm(Graph& graph, const ir::Value& x, int64_t groups) {
  const ir::Value image = permute(x, {0, 3, 1, 2});
  const Dim each = floor_div(x.dim(3), groups) * x.dim(1) * x.dim(2);
  const auto all = [&](double number) {
    return ir::constant(from_reals(x.dtype(), {groups, 1}, std::vector(groups, number)));
  };
  const ir::Value y =
      normalize(ir::NormKind::standard, reshape(image, {x.dim(0), groups, each}), 2, 1e-5);
  const ir::Value gain = graph.weight(x.dtype(), {x.dim(3).sample(), 1, 1});
  return permute(reshape(y * all(1) + all(0), image.shape()) * gain, {0, 2, 3, 1});
}

ir::Value dense_block(Graph& graph, const ir::Value& x, int layers, int64_t growth) {
  Values features{x};
  for (int layer = 0; layer < layers; ++layer) {
    const ir::Value joined = concat(features, 3);
    const ir::Value shift = graph.weight(x.dtype(), {joined.dim(3).sample()});
    features.push_back(convolution(graph, relu(joined + shift), growth, {.pad = 1}));
  }
  return concat(features, 3);
}

}  // namespace headrace::test

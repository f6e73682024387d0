// Matmuls.
#include <array>
#include <cmath>

#include "ir/quantized.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_matmul(const Node& node) { return matmul(node.input(0), node.input(1)); }

Value scaled(const Value& x, double factor) {
  if (is_float(x.dtype()) || std::floor(factor) == factor) return x * factor;
  return cast(cast(x, DType::f64) * factor, x.dtype());
}

Value lower_gemm(const Node& node) {
  const Value &a = node.input(0), &b = node.input(1);
  if (node.opset() < 29) require_rank(a, "A", 2, 2);
  require_rank(b, "B", 2, 2);
  const Value product =
      scaled(matmul(node.int_attr("transA", 0) != 0 && a.rank() > 1 ? transposed(a) : a,
                    node.int_attr("transB", 0) != 0 ? transposed(b) : b),
             node.float_attr("alpha", 1));
  const Value c = node.optional_input(2);
  const double beta = node.float_attr("beta", 1);
  return c && beta != 0 ? product + broadcast_to(scaled(c, beta), product.shape()) : product;
}

Value lower_grouped_matmul(const Node& node) {
  const Value& x = node.input(0);
  const Value& weights = node.input(1);
  const Value& groups = node.input(2);
  require_rank(x, "the input", 2, 2);
  require_rank(weights, "the weights", 3, 3);
  require_rank(groups, "group_indices", 2, 2);
  require_shape(groups, "group_indices", {x.dim(0), groups.dim(1)});
  const Value y = ir::grouped_matmul(
      unsqueeze(x, 1), groups, node.int_attr("transB", 0) != 0 ? weights : transposed(weights));
  const Value bias = node.optional_input(3);
  return bias ? y + take(broadcast_to(bias, {weights.dim(0), y.dim(2)}), groups, 0) : y;
}

Value lower_det(const Node& node) { return determinant(node.input(0)); }

constexpr auto kOperators = std::to_array<Operator>({
    {"Det", lower_det},
    {"Gemm", lower_gemm, 3, "alpha beta transA transB broadcast"},
    {"GroupedMatMul", lower_grouped_matmul, 4, "transB"},
    {"MatMul", lower_matmul, 2},
});

}  // namespace

std::span<const Operator> matmul_operators() { return kOperators; }

}  // namespace headrace::ops

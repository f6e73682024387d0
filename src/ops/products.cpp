// Matrix products.
#include <array>
#include <cmath>

#include "ops/operators.h"

namespace headrace::ops {
namespace {

Value lower_matmul(const Node& node) { return matmul(node.input(0), node.input(1)); }

Value scaled(const Value& x, double factor) {
  if (is_float(x.dtype()) || std::floor(factor) == factor) return x * factor;
  return cast(cast(x, DType::f64) * factor, x.dtype());
}

Value lower_gemm(const Node& node) {
  const auto matrix = [&](size_t index, std::string_view name, std::string_view flag) {
    require_rank(node.input(index), name, 2, 2);
    return node.flag_attr(flag) ? transposed(node.input(index)) : node.input(index);
  };
  const Value product = scaled(matmul(matrix(0, "A", "transA"), matrix(1, "B", "transB")),
                               node.float_attr("alpha", 1));
  const Value c = node.optional_input(2);
  const double beta = node.float_attr("beta", 1);
  return c && beta != 0 ? product + broadcast_to(scaled(c, beta), product.shape()) : product;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gemm", lower_gemm, 3, "alpha beta transA transB broadcast"},
    {"MatMul", lower_matmul, 2},
});

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace headrace::ops

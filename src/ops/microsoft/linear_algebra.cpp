// Matrix inverses and pairwise distances.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// Gauss-Jordan elimination with partial pivoting, on all of `[batch, n, n]` at once.
Value inverse_formula(const Value& matrices, int64_t n) {
  const Value row = iota_along(1, 3, n);
  const Value identity = cast(equal(row, iota_along(2, 3, n)), matrices.dtype());
  // Each round clears the first column and drops it, until only the inverse is left.
  Value rest = ir::concat({matrices, broadcast_to(identity, matrices.shape())}, 2);
  for (int64_t k = 0; k < n; ++k) {
    const auto first_column = [](const Value& x) { return slice(x, 2, 0, 1); };
    const auto other_columns = [](const Value& x) { return slice(x, 2, 1, x.dim(2) - 1); };
    const Value here = ir::integer_scalar(k);
    const Value candidates = abs(slice(first_column(rest), 1, k, n - k));
    const Value best = argsort(candidates, 1, 1, /*descending=*/true) + here;
    const Value pivot_row = take_along(rest, best, 1);
    const Value unit_row = other_columns(pivot_row) / first_column(pivot_row);
    const Value swapped = select(equal(row, best), slice(rest, 1, k, 1), rest);
    rest = select(equal(row, here), unit_row,
                  other_columns(swapped) - first_column(swapped) * unit_row);
  }
  return rest;
}

/// The same method, with the inverse's columns taking the place of those that are cleared.
void invert_in_place(std::span<double> matrix, size_t n, StepContext& context) {
  const auto row = [&](size_t i) { return matrix.subspan(i * n, n); };
  std::vector<size_t> pivots(n);
  for (size_t k = 0; k < n; ++k) {
    context.check_cancelled();
    size_t best = k;
    for (size_t i = k + 1; i < n; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(best)[k])) best = i;
    }
    pivots[k] = best;
    const std::span<double> unit_row = row(k);
    if (best != k) std::ranges::swap_ranges(unit_row, row(best));
    const double pivot = std::exchange(unit_row[k], 1);
    for (double& element : unit_row) element /= pivot;
    for (size_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const std::span<double> other = row(i);
      const double factor = std::exchange(other[k], 0);
      for (size_t j = 0; j < n; ++j) other[j] -= factor * unit_row[j];
    }
  }
  // Swapping a matrix's rows swaps its inverse's columns.
  for (size_t i = 0; i < n; ++i) {
    for (size_t k = n; k-- > 0;) std::swap(row(i)[k], row(i)[pivots[k]]);
  }
}

Tensors inverse_step(std::span<const Tensor> inputs, StepContext& context) {
  const Tensor result = context.allocate(Device::cpu(), DType::f64, inputs[0].shape());
  context.copy(inputs[0], result);
  const size_t n = result.shape().back();
  for (auto rest = result.elements<double>(); !rest.empty(); rest = rest.subspan(n * n)) {
    invert_in_place(rest.first(n * n), n, context);
  }
  return {result};
}

Value lower_inverse(const Node& node) {
  // The formula stays on the device, but each column adds steps to it.
  constexpr int64_t kLargestUnrolled = 16;
  const Value& x = node.input(0);
  require_rank(x, "the input", 2);
  if (x.dim(-1) != x.dim(-2) || !is_float(x.dtype())) {
    fail(ErrorKind::invalid_argument, "the input is {} {}, but must be square matrices of floats",
         x.dtype(), x.shape());
  }
  const Value wide = cast(x, DType::f64);
  if (x.dim(-1) > kLargestUnrolled)
    return cast(node.run({inverse_step}, {wide}).front(), x.dtype());
  const Value inverses = inverse_formula(merge_axes(wide, 0, x.rank() - 2), x.dim(-1).specialize());
  return cast(reshape(inverses, x.shape()), x.dtype());
}

// Not by a matmul, as |a|^2 - 2ab + |b|^2, which cancels to noise for the nearest points. The
// differences are the reduction's prologue, and are never stored.
Value lower_cdist(const Node& node) {
  const Value &a = node.input(0), &b = node.input(1);
  if (a.rank() != 2 || b.rank() != 2 || a.dim(1) != b.dim(1)) {
    fail(ErrorKind::invalid_argument,
         "the inputs have shapes {} and {}, but must be matrices with as many columns", a.shape(),
         b.shape());
  }
  const Value differences = unsqueeze(as_reals(a), 1) - unsqueeze(as_reals(b), 0);
  const Value squares = squeeze(sum(differences * differences, {2}), 2);
  const bool is_squared = node.choice_attr("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return cast(is_squared ? squares : sqrt(squares), a.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.CDist", lower_cdist, 2, "metric"},
    {"com.microsoft.Inverse", lower_inverse},
});

}  // namespace

std::span<const Operator> microsoft_linear_algebra_operators() { return kOperators; }

}  // namespace headrace::ops

#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

// Gaussian elimination with partial pivoting, a column at a time, on the whole batch at once.
Value lower_det(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 2);
  if (x.dim(-1) != x.dim(-2)) {
    fail(ErrorKind::invalid_argument, "the input has shape {}, but must be square", x.shape());
  }
  // Each column adds to the graph.
  if (constexpr int64_t kLargest = 4096; x.dim(-1).specialize() > kLargest) {
    fail(ErrorKind::invalid_argument, "matrices of {} rows are not supported, only up to {}",
         x.dim(-1), kLargest);
  }
  Value rest = cast(merge_axes(x, 0, x.rank() - 2), DType::f64);
  Value product = filled({rest.dim(0), 1, 1}, 1, DType::f64);
  for (int64_t n = x.dim(-1).specialize(); n > 0; --n) {
    const Value best = argsort(abs(slice(rest, 2, 0, 1)), 1, 1, /*descending=*/true);
    const Value pivot_row = take_along(rest, best, 1);
    const Value pivot = slice(pivot_row, 2, 0, 1);
    product = product * select(best > 0, -pivot, pivot);
    // The first row takes the place of the pivot's.
    const Value others = select(equal(iota_along(1, 3, n - 1) + 1, best), slice(rest, 1, 0, 1),
                                slice(rest, 1, 1, n - 1));
    const Value factors =
        slice(others, 2, 0, 1) / select(equal(pivot, like(pivot, 0)), like(pivot, 1), pivot);
    rest = slice(others, 2, 1, n - 1) - factors * slice(pivot_row, 2, 1, n - 1);
  }
  return cast(reshape(product, {x.shape().begin(), x.shape().end() - 2}), x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({{"Det", lower_det}});

}  // namespace

std::span<const Operator> determinant_operators() { return kOperators; }

}  // namespace headrace::ops

// Matrix inverses and pairwise distances.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

Value lower_inverse(const Node& node) { return inverse(node.input(0)); }

// Not by a matmul, as |a|^2 - 2ab + |b|^2, which cancels to noise for the nearest points.
Value lower_cdist(const Node& node) {
  const Value& a = node.input(0);
  const Value squares = squared_distances(as_reals(a), as_reals(node.input(1)));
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

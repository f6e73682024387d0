#include "ir/decide_sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/symbolic/overflow.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

// Longer than a shape, it is more likely a mask, and each length would get its own Program.
bool could_be_a_shape(const Value& value) {
  constexpr int64_t kLongest = 8;
  return is_constant(value.shape()) && value.element_count().sample() <= kLongest;
}

std::optional<Dim> decide(MapOp op, const Dim& a, const Dim& b) {
  if (op == MapOp::equal) return a == b ? 1 : 0;
  if (op == MapOp::less) return a < b ? 1 : 0;
  if (op == MapOp::less_equal) return a <= b ? 1 : 0;
  if (a < 0 || b < 1) return std::nullopt;
  return op == MapOp::divide ? floor_div(a, b) : a - floor_div(a, b) * b;
}

/// Below this, float32 holds every integer, and no quotient rounds to a whole number.
constexpr int64_t kExactLimit = int64_t{1} << 24;

struct Ratio {
  Dim above;
  int64_t below = 1;

  /// Whether a float holds it without rounding.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(below)); }
};

std::optional<Ratio> constant_ratio(double number) {
  constexpr int64_t kDenominator = 256;
  const double parts = number * kDenominator;
  if (!(std::abs(number) < kExactLimit) || std::floor(parts) != parts) return std::nullopt;
  const int64_t common = std::gcd(static_cast<int64_t>(parts), kDenominator);
  return Ratio{static_cast<int64_t>(parts) / common, kDenominator / common};
}

std::optional<Ratio> map_ratios(MapOp op, const Ratio& a, const Ratio& b) {
  if (op == MapOp::floor) return Ratio{floor_div(a.above, a.below)};
  if (op == MapOp::ceil) return Ratio{ceil_div(a.above, a.below)};
  if (!a.is_exact() || !b.is_exact()) return std::nullopt;
  switch (op) {
    case MapOp::cast: return a;
    case MapOp::add: return Ratio{a.above * b.below + b.above * a.below, a.below * b.below};
    case MapOp::subtract: return Ratio{a.above * b.below - b.above * a.below, a.below * b.below};
    case MapOp::multiply: return Ratio{a.above * b.above, a.below * b.below};
    case MapOp::divide:
      if (!b.above.is_constant() || b.above.sample() < 1) return std::nullopt;
      return Ratio{a.above * b.below, a.below * b.above.sample()};
    default: return std::nullopt;
  }
}

/// Element `index` of `value`, if its floats are known to behave as fractions do.
std::optional<Ratio> ratio_in(const Value& value, size_t index, int depth) {
  if (depth == 0 || is_half(value.dtype())) return std::nullopt;
  std::optional<Ratio> ratio;
  if (!is_float(value.dtype())) {
    if (const auto sizes = known_sizes(value)) ratio = Ratio{(*sizes)[index]};
  } else if (value.is_constant()) {
    ratio = constant_ratio(to_reals(evaluate(value))[index]);
  } else if (value.is<Reshape>()) {
    ratio = ratio_in(value.input(0), index, depth - 1);
  } else if (const auto* map = value.as<Map>(); map != nullptr && arity(map->op) < 3) {
    const auto a = ratio_in(value.input(0), index, depth - 1);
    const auto b = a && arity(map->op) == 2 ? ratio_in(value.input(1), index, depth - 1) : a;
    if (a && b) ratio = map_ratios(map->op, *a, *b);
  }
  const bool small = ratio && ratio->below < kExactLimit && ratio->above < kExactLimit &&
                     ratio->above > -kExactLimit;
  return small ? ratio : std::nullopt;
}

Dim wrapped_to_int32(const Dim& dim) {
  constexpr int64_t kHalfRange = int64_t{1} << 31;
  if (dim >= -kHalfRange && dim < kHalfRange) return dim;
  const Dim turns = floor_div(dim + kHalfRange, 2 * kHalfRange);
  return overflow_checked(dim - turns * (2 * kHalfRange));
}

}  // namespace

Value decide_map(MapOp op, std::span<const Value> operands) {
  const Value& first = operands.front();
  const bool compares = gives_boolean(op) && op != MapOp::is_nan;
  const bool holds_sizes = first.dtype() == DType::i64 || first.dtype() == DType::i32;
  const bool divides = holds_sizes && (op == MapOp::divide || op == MapOp::remainder);
  if (!(compares || divides) || !could_be_a_shape(first)) return {};
  const auto a = known_sizes(first);
  const auto b = known_sizes(operands.back());
  if (!a || !b) return {};
  std::vector<Dim> results;
  for (size_t i = 0; i < a->size(); ++i) {
    const auto result = decide(op, (*a)[i], (*b)[i]);
    if (!result) return {};
    results.push_back(*result);
  }
  return compares
             ? constant(from_integers(DType::boolean, samples(first.shape()), samples(results)))
             : apply(Sizes{std::move(results)}, {}, first.dtype(), first.shape());
}

Value decide_cast(const Value& x, DType dtype) {
  constexpr int kDeepest = 8;
  const bool holds_sizes = dtype == DType::i64 || dtype == DType::i32;
  if (!holds_sizes || !is_float(x.dtype()) || x.is_constant() || !could_be_a_shape(x)) return {};
  std::vector<Dim> results;
  for (int64_t i = 0; i < x.element_count().sample(); ++i) {
    const auto ratio = ratio_in(x, i, kDeepest);
    if (!ratio) return {};
    const bool rounds_up = ratio->below > 1 && ratio->above < 0;
    results.push_back((rounds_up ? ceil_div : floor_div)(ratio->above, ratio->below));
  }
  return apply(Sizes{std::move(results)}, {}, dtype, x.shape());
}

Value wrapped(Value value) {
  const auto* sizes = unbroadcast(value).as<Sizes>();
  if (sizes == nullptr) return value;
  std::vector<Dim> dims = sizes->values;
  for (Dim& dim : dims) {
    dim = overflow_checked(dim);
    if (value.dtype() == DType::i32) dim = wrapped_to_int32(dim);
  }
  if (std::ranges::equal(dims, sizes->values, {}, &Dim::key, &Dim::key)) return value;
  const Value once = apply(Sizes{std::move(dims)}, {}, value.dtype(), unbroadcast(value).shape());
  return broadcast_to(once, value.shape());
}

}  // namespace headrace::ir

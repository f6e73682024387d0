#include "passes/match.h"

#include <cmath>

#include "base/dtype.h"
#include "ir/simplify.h"

namespace headrace::passes {
namespace {

void collect(const Value& value, const Value& whole, int depth, ScaledFactors& product) {
  const bool splits = depth > 0 && !(value == whole);
  const auto second = value.inputs().size() == 2 ? uniform_number(value.input(1)) : std::nullopt;
  if (const auto number = uniform_number(value)) {
    product.coefficient *= *number;
  } else if (splits && value.is(MapOp::multiply)) {
    for (const Value& input : value.inputs()) collect(input, whole, depth - 1, product);
  } else if (splits && value.is(MapOp::divide) && second) {
    product.coefficient /= *second;
    collect(value.input(0), whole, depth - 1, product);
  } else if (splits && value.is(MapOp::power) && second == 3) {
    for (int i = 0; i < 3; ++i) collect(value.input(0), whole, depth - 1, product);
  } else {
    product.factors.push_back(value);
  }
}

}  // namespace

ScaledFactors as_scaled_factors(const Value& value, const Value& whole) {
  constexpr int kDepth = 4;
  ScaledFactors product;
  collect(value, whole, kDepth, product);
  return product;
}

std::optional<Shifted> as_shifted(const Value& value) {
  if (!value.is(MapOp::add)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (const auto shift = uniform_number(value.input(side)))
      return Shifted{value.input(1 - side), *shift};
  }
  return std::nullopt;
}

bool is_near(double found, double wanted, DType dtype) {
  double tolerance = 1e-6;
  if (dtype == DType::f64) tolerance = 1e-14;
  if (is_half(dtype)) tolerance = dtype == DType::f16 ? 1e-3 : 8e-3;
  return std::abs(found - wanted) <= tolerance * std::abs(wanted);
}

}  // namespace headrace::passes

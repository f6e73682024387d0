#include <algorithm>
#include <array>
#include <numbers>

#include "base/dtype.h"
#include "ir/build.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// A polynomial in `x` up to the cube: the coefficient of each power.
using Cubic = std::array<double, 4>;

std::optional<Cubic> as_cubic(const Value& value, const Value& x, int depth = 4) {
  if (value == x) return Cubic{0, 1, 0, 0};
  if (depth == 0) return std::nullopt;
  if (value.is(MapOp::add)) {
    auto sum = as_cubic(value.input(0), x, depth - 1);
    const auto other = as_cubic(value.input(1), x, depth - 1);
    if (!sum || !other) return std::nullopt;
    std::ranges::transform(*sum, *other, sum->begin(), std::plus<>());
    return sum;
  }
  const ScaledFactors product = as_scaled_factors(value, x);
  Cubic result{product.coefficient, 0, 0, 0};
  for (const Value& factor : product.factors) {
    const auto term = factor == value ? std::nullopt : as_cubic(factor, x, depth - 1);
    if (!term) return std::nullopt;
    Cubic next{};
    for (size_t i = 0; i < result.size(); ++i) {
      for (size_t j = 0; j < result.size(); ++j) {
        if (result[i] * (*term)[j] == 0) continue;
        if (i + j >= next.size()) return std::nullopt;
        next[i + j] += result[i] * (*term)[j];
      }
    }
    result = next;
  }
  return result;
}

/// GELU of `x`, if `gate` is `1 + erf(x / sqrt 2)` or its tanh approximation.
Value gelu_with_gate(const Value& x, const Value& gate) {
  constexpr double kSqrt2OverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const auto shifted = as_shifted(gate);
  if (!shifted || shifted->shift != 1) return {};
  const bool exact = shifted->value.is(MapOp::erf);
  if (!exact && !shifted->value.is(MapOp::tanh)) return {};
  const Cubic wanted = exact ? Cubic{0, 1 / std::numbers::sqrt2, 0, 0}
                             : Cubic{0, kSqrt2OverPi, 0, kSqrt2OverPi * 0.044715};
  const auto found = as_cubic(shifted->value.input(0), x);
  const auto near = [&](double a, double b) { return is_near(a, b, x.dtype()); };
  if (!found || !std::ranges::equal(*found, wanted, near)) return {};
  return map(exact ? MapOp::gelu : MapOp::gelu_tanh, {x});
}

Value recognise(const Value& value) {
  if (!value.is<ir::Map>() || !is_float(value.dtype())) return {};
  const ScaledFactors product = as_scaled_factors(value);
  if (product.coefficient != 0.5 || product.factors.size() != 2) return {};
  const Value first = gelu_with_gate(product.factors[0], product.factors[1]);
  return first ? first : gelu_with_gate(product.factors[1], product.factors[0]);
}

}  // namespace

Values recognise_gelu(const Values& outputs) { return rewrite(outputs, recognise); }

}  // namespace headrace::passes

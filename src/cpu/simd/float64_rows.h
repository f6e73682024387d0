// Norms of float64.
#pragma once

#include <cmath>

#include "cpu/simd/folds.h"
#include "cpu/simd/typed_maps.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline void normalize_float64(const ir::Normalize& norm, double* x, double* spare, int64_t count) {
  using enum ir::NormKind;
  const auto size = static_cast<double>(count);
  const auto sum = [=](const double* terms) { return fold_run<ReduceOp::sum>(terms, count); };
  const auto assign = [=](double* target, const auto& element) {
    for (int64_t i = 0; i < count; ++i) target[i] = element(i);
  };
  const bool is_exponential = norm.kind == softmax || norm.kind == log_softmax;
  if (norm.kind != rms) {
    const double centre = is_exponential ? fold_run<ReduceOp::maximum>(x, count) : sum(x) / size;
    assign(x, [=](int64_t i) { return x[i] - centre; });
  }
  if (!is_exponential) {
    assign(spare, [=](int64_t i) { return x[i] * x[i]; });
    const double scale = 1 / std::sqrt(sum(spare) / size + norm.epsilon);
    return assign(x, [=](int64_t i) { return x[i] * scale; });
  }
  const void* exponents = x;
  find_float64_function(MapOp::exp)(&exponents, spare, count);
  if (norm.kind == softmax) {
    const double scale = 1 / sum(spare);
    return assign(x, [=](int64_t i) { return spare[i] * scale; });
  }
  // The largest element's 1 is left out of the sum, where it would swamp tiny terms.
  const auto ties = static_cast<double>(std::count(x, x + count, 0.0));
  assign(spare, [=](int64_t i) { return x[i] == 0 ? 0 : spare[i]; });
  const double shift = std::log1p(ties - 1 + sum(spare));
  assign(x, [=](int64_t i) { return x[i] - shift; });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

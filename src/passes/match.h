// Reading arithmetic apart, whatever order an exporter wrote it in.
#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace headrace::passes {

/// `coefficient` times the product of `factors`.
struct ScaledFactors {
  double coefficient = 1;
  Values factors;
};

/// Splits products, small powers and divisions by a number. `whole` is never split.
ScaledFactors as_scaled_factors(const Value& value, const Value& whole = {});

/// A value and a number that was added to it.
struct Shifted {
  Value value;
  double shift;
};

std::optional<Shifted> as_shifted(const Value& value);

/// Whether `found` is `wanted`, as nearly as a file's constants of type `dtype` state it.
bool is_near(double found, double wanted, DType dtype);

}  // namespace headrace::passes

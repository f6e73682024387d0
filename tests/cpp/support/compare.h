#pragma once

#include <cstdint>
#include <string>

#include "headrace/tensor.h"

namespace headrace::test {

/// What rounding may do to a result. Integers, NaN and infinities must always match.
enum class Rounding : uint8_t {
  none,
  /// A few roundings of each element: its error is relative to itself, or to 1 if it is smaller.
  per_element,
  /// Sums, whose terms cancel: the error is relative to the largest element.
  summed,
  /// As `summed`, of products that tensor cores may round to TF32.
  products,
  /// As `summed`, through a dozen steps whose values are near 1, however small the last.
  chained,
};

struct Tolerance {
  Rounding rounding = Rounding::none;
  bool tf32 = false;
};

/// The first few elements that differ by more than `tolerance`; empty if none does.
std::string mismatches(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

}  // namespace headrace::test

// Seeded test data.
#pragma once

#include <cstdint>
#include <vector>

#include "base/symbolic/dim.h"
#include "headrace/tensor.h"

namespace headrace::test {

/// How the elements of a tensor are drawn.
struct Fill {
  enum class Kind : uint8_t { normal, special, index, mask };

  Kind kind = Kind::normal;
  double mean = 0;
  double deviation = 1;
  Dim lowest = 0;
  Dim limit = 0;

  /// Integers are drawn ten times as wide, so that rounding leaves them varied.
  static Fill normal(double deviation = 1, double mean = 0) {
    return {Kind::normal, mean, deviation};
  }
  /// Floats with NaN, infinities, zeros and ties among them; integers of the whole range.
  static Fill special() { return {Kind::special}; }
  /// Integers from `lowest` up to, not including, `limit`.
  static Fill index(const Dim& lowest, const Dim& limit) {
    return {Kind::index, 0, 0, lowest, limit};
  }
  /// Zero or `hidden`. The first of each row is zero, unless every third row `hides_rows`.
  static Fill mask(double hidden, bool hides_rows = false) {
    return {Kind::mask, hidden, hides_rows ? 1.0 : 0.0};
  }
};

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed, const Fill& fill = {},
                     SymbolValues symbols = {});

}  // namespace headrace::test

#include "support/compare.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/strided.h"

namespace headrace::test {
namespace {

constexpr int64_t kMostShown = 4;

// In unit roundoffs. Half types are computed in float32, so only their few stores count (and the
// reference's, which stores every value). In the wider types, library functions are good to a few
// units, and a sum of n terms drifts by about sqrt(n), for n up to some thousands.
double relative_error(DType dtype, Tolerance tolerance) {
  if (tolerance.rounding == Rounding::none) return 0;
  const bool sums = tolerance.rounding != Rounding::per_element;
  if (is_half(dtype)) return (sums ? 6 : 4) * (dtype == DType::f16 ? 0x1p-11 : 0x1p-8);
  if (dtype == DType::f32 && tolerance.tf32 && tolerance.rounding == Rounding::products) {
    return 6 * 0x1p-11;
  }
  return (sums ? 96 : 16) * (dtype == DType::f32 ? 0x1p-24 : 0x1p-53);
}

template <class T, class Agree>
std::string list(const std::vector<int64_t>& shape, const std::vector<T>& actual,
                 const std::vector<T>& expected, Agree agree) {
  std::string lines;
  int64_t count = 0;
  std::vector<int64_t> position(shape.size()), last;
  for (size_t i = 0; i < actual.size(); ++i, next_position(position, shape)) {
    if (agree(actual[i], expected[i])) continue;
    last = position;
    if (count++ < kMostShown)
      lines += text("\n  {} is {}, not {}", position, actual[i], expected[i]);
  }
  if (count == 0) return {};
  return text("{} of the elements of {} differ, the last at {}:{}", count, shape, last, lines);
}

}  // namespace

std::string mismatches(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return text("it is {} {}, not {} {}", actual.dtype(), actual.shape(), expected.dtype(),
                expected.shape());
  }
  if (actual.dtype() == DType::boolean) {
    const auto bytes = [](const Tensor& t) { return Tensor(DType::u8, t.shape(), t.data()); };
    return mismatches(bytes(actual), bytes(expected), tolerance);
  }
  if (!is_float(actual.dtype())) {
    return list(actual.shape(), to_integers(actual), to_integers(expected), std::equal_to<>());
  }
  const std::vector<double> wanted = to_reals(expected);
  double largest = 0;
  for (const double x : wanted)
    largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  // Inputs are drawn to give results near 1, which a handful of results may all fall short of.
  if (wanted.size() < 64 || tolerance.rounding == Rounding::chained)
    largest = std::max(largest, 1.0);
  const double error = relative_error(actual.dtype(), tolerance);
  return list(actual.shape(), to_reals(actual), wanted, [&](double a, double b) {
    if (!std::isfinite(b)) return std::isnan(b) ? std::isnan(a) : a == b;
    const bool own_scale = tolerance.rounding == Rounding::per_element;
    return std::abs(a - b) <= error * (own_scale ? std::max(std::abs(b), 1.0) : largest);
  });
}

}  // namespace headrace::test

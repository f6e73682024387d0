#include "support/data.h"

#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"

namespace headrace::test {
namespace {

using Random = std::mt19937_64;

double special_real(Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 1e-3, 20.0, 100.0, kInfinity};
  if (random() % 3 != 0) return std::normal_distribution(0.0, 1.5)(random);
  if (random() % 12 == 0) return std::numeric_limits<double>::quiet_NaN();
  const double magnitude = kMagnitudes[random() % kMagnitudes.size()];
  return random() % 2 == 0 ? magnitude : -magnitude;
}

int64_t special_integer(Random& random, size_t bytes) {
  const uint64_t sign_bit = uint64_t{1} << (8 * bytes - 1);
  switch (random() % 5) {
    case 0: return static_cast<int64_t>(random() % 5) - 2;
    case 1: return static_cast<int64_t>(random() % 70);
    case 2: return static_cast<int64_t>(sign_bit - random() % 2);
    default: return static_cast<int64_t>(random());
  }
}

template <class Draw>
auto drawn(int64_t count, Draw draw) {
  std::vector<decltype(draw(0))> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = draw(i);
  return values;
}

}  // namespace

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed, const Fill& fill,
                     SymbolValues symbols) {
  Random random(seed);
  const int64_t count = count_elements(shape), columns = shape.empty() ? 1 : shape.back();
  const auto integers = [&](auto draw) { return from_integers(dtype, shape, drawn(count, draw)); };
  const auto reals = [&](auto draw) { return from_reals(dtype, shape, drawn(count, draw)); };

  if (dtype == DType::boolean) return integers([&](int64_t) { return int64_t{random() % 2 == 0}; });
  if (fill.kind == Fill::Kind::index) {
    const int64_t lowest = fill.lowest.evaluate(symbols), limit = fill.limit.evaluate(symbols);
    return integers(
        [&](int64_t) { return std::uniform_int_distribution(lowest, limit - 1)(random); });
  }
  if (fill.kind == Fill::Kind::mask) {
    return reals([&](int64_t i) {
      if (fill.deviation != 0 && i / columns % 3 == 1) return fill.mean;
      return i % columns != 0 && random() % 3 == 0 ? fill.mean : 0.0;
    });
  }
  if (fill.kind == Fill::Kind::special) {
    return is_float(dtype)
               ? reals([&](int64_t) { return special_real(random); })
               : integers([&](int64_t) { return special_integer(random, size_of(dtype)); });
  }
  std::normal_distribution normal(fill.mean, fill.deviation);
  if (is_float(dtype)) return reals([&](int64_t) { return normal(random); });
  return integers([&](int64_t) { return static_cast<int64_t>(10 * normal(random)); });
}

}  // namespace headrace::test

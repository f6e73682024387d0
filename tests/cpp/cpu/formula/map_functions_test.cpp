#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/formula/map_functions.h"
#include "ir/scalar_ops.h"

namespace headrace::test {
namespace {

using ir::MapOp;

/// The worst error over floats of every magnitude, relative to the result or to `floor`.
double worst_error(MapOp op, double floor) {
  std::vector<float> x{std::numeric_limits<float>::infinity(),
                       -std::numeric_limits<float>::infinity()};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 16411) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  std::vector<float> y(x.size());
  const void* argument = x.data();
  cpu::map_function(op, DType::f32)(&argument, y.data(), std::ssize(x));
  double worst = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto exact = ir::map_scalar<double>(op, x[i], 0);
    if (y[i] == static_cast<float>(exact) || (std::isnan(exact) && std::isnan(y[i]))) continue;
    const double error = std::abs(y[i] - exact) / std::max(std::abs(exact), floor);
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, error);
  }
  return worst;
}

TEST(CpuMath, IsGoodToAFewUnitsForEveryFloat) {
  constexpr double kUnit = 0x1p-23, kSmallestNormal = std::numeric_limits<float>::min();
  using enum MapOp;
  for (const MapOp op : {exp, expm1, log, log1p, tanh, erf, sigmoid, sin, cos, tan, cosh, asin,
                         acos, atan, sinh, asinh, atanh}) {
    // A sigmoid is the reciprocal of a float, so it has no subnormal results.
    const double floor = op == MapOp::sigmoid ? kSmallestNormal / kUnit : kSmallestNormal;
    EXPECT_LT(worst_error(op, floor), 4 * kUnit) << to_string(op);
  }
  for (const MapOp op : {MapOp::gelu, MapOp::gelu_tanh}) {
    EXPECT_LT(worst_error(op, 0.5), 4 * kUnit) << to_string(op);
  }
  for (const MapOp op : {MapOp::floor, MapOp::ceil, MapOp::round}) {
    EXPECT_EQ(worst_error(op, 1), 0) << to_string(op);
  }
}

}  // namespace
}  // namespace headrace::test

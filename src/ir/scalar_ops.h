// What each element-wise operation means, on one element. `T` is float, double, bool or an integer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "base/fail.h"
#include "ir/primitive.h"

namespace headrace::ir {

// Float8 E4M3 has 8 steps in each binade from 2^-6 on, and as many below. It has no infinity.
inline constexpr int kE4m3Steps = 8, kE4m3LeastExponent = -6, kE4m3Nan = 0x7f, kE4m3Sign = 0x80;
inline constexpr int kE4m3Largest = 448;

template <class T>
T to_e4m3(T x) {
  if (std::isnan(x)) return kE4m3Nan;
  const T size = std::min<T>(std::abs(x), kE4m3Largest);
  const int exponent =
      size == 0 ? kE4m3LeastExponent : std::max(std::ilogb(size), kE4m3LeastExponent);
  const T steps = std::nearbyint(std::ldexp(size, -exponent) * kE4m3Steps);
  return steps + static_cast<T>((exponent - kE4m3LeastExponent) * kE4m3Steps +
                                (std::signbit(x) ? kE4m3Sign : 0));
}

template <class T>
T from_e4m3(T encoding) {
  const bool is_byte = encoding >= 0 && encoding < 2 * kE4m3Sign;
  const int magnitude = is_byte ? static_cast<int>(encoding) % kE4m3Sign : kE4m3Nan;
  if (magnitude == kE4m3Nan) return std::numeric_limits<T>::quiet_NaN();
  const int binade = std::max(magnitude / kE4m3Steps - 1, 0);
  const int least_steps = (magnitude - binade * kE4m3Steps) << binade;
  return static_cast<T>(least_steps) / (encoding < kE4m3Sign ? 1 : -1) /
         (kE4m3Steps << -kE4m3LeastExponent);
}

/// `op` on floats. Operations that give a boolean give 0 or 1; unary ones ignore `b`.
template <class T>
  requires std::is_floating_point_v<T>
T map_scalar(MapOp op, T a, T b) {
  constexpr T kSqrt2OverPi = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  switch (op) {
    case MapOp::negate: return -a;
    case MapOp::abs: return std::abs(a);
    case MapOp::sign: return a == 0 || std::isnan(a) ? a : std::copysign(T{1}, a);
    case MapOp::floor: return std::floor(a);
    case MapOp::ceil: return std::ceil(a);
    case MapOp::round: return std::nearbyint(a);
    case MapOp::sqrt: return std::sqrt(a);
    case MapOp::exp: return std::exp(a);
    case MapOp::expm1: return std::expm1(a);
    case MapOp::log: return std::log(a);
    case MapOp::log1p: return std::log1p(a);
    case MapOp::sin: return std::sin(a);
    case MapOp::cos: return std::cos(a);
    case MapOp::tan: return std::tan(a);
    case MapOp::asin: return std::asin(a);
    case MapOp::acos: return std::acos(a);
    case MapOp::atan: return std::atan(a);
    case MapOp::sinh: return std::sinh(a);
    case MapOp::cosh: return std::cosh(a);
    case MapOp::tanh: return std::tanh(a);
    case MapOp::asinh: return std::asinh(a);
    case MapOp::acosh: return std::acosh(a);
    case MapOp::atanh: return std::atanh(a);
    case MapOp::erf: return std::erf(a);
    case MapOp::sigmoid: return 1 / (1 + std::exp(-a));
    case MapOp::gelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2_v<T>);
    case MapOp::gelu_tanh:
      return a / 2 * (1 + std::tanh(kSqrt2OverPi * (a + T(0.044715) * a * a * a)));
    case MapOp::to_e4m3: return to_e4m3(a);
    case MapOp::from_e4m3: return from_e4m3(a);
    case MapOp::is_nan: return std::isnan(a);
    case MapOp::add: return a + b;
    case MapOp::subtract: return a - b;
    case MapOp::multiply: return a * b;
    case MapOp::divide: return a / b;
    case MapOp::remainder: return std::fmod(a, b);
    case MapOp::power: return std::pow(a, b);
    case MapOp::minimum: return a < b || std::isnan(a) ? a : b;
    case MapOp::maximum: return a > b || std::isnan(a) ? a : b;
    case MapOp::equal: return a == b;
    case MapOp::less: return a < b;
    case MapOp::less_equal: return a <= b;
    default: broken_invariant("an operation on floats");
  }
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

/// `op` on integers or booleans.
template <class T>
  requires std::is_integral_v<T>
T map_scalar(MapOp op, T a, T b) {
  // Unsigned arithmetic wraps where signed arithmetic would be undefined.
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  const bool negative = std::is_signed_v<T> && static_cast<int64_t>(x) < 0;
  const bool by_minus_one = std::is_signed_v<T> && static_cast<int64_t>(y) == -1;
  const auto wrap = [](uint64_t value) {
    return static_cast<T>(std::is_same_v<T, bool> ? value & 1 : value);
  };
  switch (op) {
    case MapOp::negate: return wrap(0 - x);
    case MapOp::abs: return wrap(negative ? 0 - x : x);
    case MapOp::sign: return wrap(negative ? ~uint64_t{0} : uint64_t{x != 0});
    case MapOp::bit_not: return wrap(~x);
    case MapOp::add: return wrap(x + y);
    case MapOp::subtract: return wrap(x - y);
    case MapOp::multiply: return wrap(x * y);
    case MapOp::divide:
      if (y == 0) return 0;
      return by_minus_one ? wrap(0 - x) : static_cast<T>(a / b);
    case MapOp::remainder: return y == 0 || by_minus_one ? T{0} : static_cast<T>(a % b);
    case MapOp::power: return integer_power(a, b);
    case MapOp::minimum: return a < b ? a : b;
    case MapOp::maximum: return a > b ? a : b;
    case MapOp::bit_and: return wrap(x & y);
    case MapOp::bit_or: return wrap(x | y);
    case MapOp::bit_xor: return wrap(x ^ y);
    case MapOp::shift_left: return y < 64 ? wrap(x << y) : T{0};
    case MapOp::shift_right: {
      const uint64_t fill = negative ? ~uint64_t{0} : 0;
      return wrap(y < 64 ? ((x ^ fill) >> y) ^ fill : fill);
    }
    case MapOp::equal: return a == b;
    case MapOp::less: return a < b;
    case MapOp::less_equal: return a <= b;
    default: broken_invariant("an operation on integers");
  }
}

/// `MapOp::quantize`, to `T`.
template <class T>
T quantize_scalar(float x, float scale, float zero_point) {
  using Limits = std::numeric_limits<T>;
  const float steps = std::nearbyint(x / scale) + zero_point;
  if (steps > Limits::max()) return Limits::max();
  return steps > Limits::lowest() ? static_cast<T>(steps) : Limits::lowest();
}

/// The result of reducing no elements.
template <class T>
constexpr T reduce_identity(ReduceOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ReduceOp::sum || op == ReduceOp::product) return op == ReduceOp::product;
  if constexpr (Limits::has_infinity) {
    return op == ReduceOp::minimum ? Limits::infinity() : -Limits::infinity();
  } else {
    return op == ReduceOp::minimum ? Limits::max() : Limits::lowest();
  }
}

}  // namespace headrace::ir

// Transcendental functions, for every float: NaN passes through and infinities give the limits.
#pragma once

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// The coefficients start from the constant term. Those below are minimax fits.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

HWY_INLINE Vector keeping_nan(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

/// 2^x for x up to 128, good to 2e-7. Gives zero for subnormals, which would slow products down.
HWY_INLINE Vector power_of_two(Vector x) {
  // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  x = at_least(x, splat(-127));
  const Vector rounded = x + rounder;
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), rounded));
  return hn::BitCast(kTag, exponent) * polynomial(x - (rounded - rounder), 1.0F, 0.693147004F,
                                                  0.240222424F, 0.0555073358F, 0.00967151672F,
                                                  0.0013264739F);
}

/// e^x for x that is not positive, as in a softmax.
HWY_INLINE Vector decay(Vector x) { return power_of_two(x * splat(std::numbers::log2e_v<float>)); }

/// The chance that a standard normal exceeds `t`, which is not negative. Good to 1.2e-7.
HWY_INLINE Vector normal_tail(Vector t) {
  return power_of_two(polynomial(at_most(t, splat(13.5F)), -1.0F, -1.15111291F, -0.459125429F,
                                 -0.0527797751F, 0.00750103872F, -0.000481896393F, -4.28716412e-05F,
                                 9.71286772e-06F, -4.40277006e-07F));
}

HWY_INLINE Vector exp(Vector x) {
  return keeping_nan(x, hn::Exp(kTag, hn::Min(hn::Max(x, splat(-105)), splat(100))));
}

HWY_INLINE Vector log(Vector x) {
  const Vector beyond = hn::IfThenElse(x == splat(0), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(kInfinity)), hn::Log(kTag, x), beyond);
}

HWY_INLINE Vector tanh(Vector x) { return keeping_nan(x, hn::Tanh(kTag, x)); }

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = x * polynomial(x * x, 1.12837911F, -0.376119286F, 0.112737343F,
                                     -0.0263602119F, 0.00415879022F);
  const Vector tail = normal_tail(size * splat(std::numbers::sqrt2_v<float>));
  const Vector far = hn::CopySign(hn::NegMulAdd(splat(2), tail, splat(1)), x);
  return hn::IfThenElse(size < splat(0.75F), near, far);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
HWY_INLINE Vector gelu_tanh(Vector x) {
  using namespace std::numbers;
  constexpr auto kSlope = static_cast<float>(-2 * sqrt2 * inv_sqrtpi * log2e);
  const Vector exponent = x * polynomial(x * x, kSlope, kSlope * 0.044715F);
  return x / (splat(1) + power_of_two(at_most(exponent, splat(128))));
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

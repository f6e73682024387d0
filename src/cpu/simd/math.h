// Transcendental functions, for every float: NaN passes through and infinities give the limits.
#pragma once

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Vectors that go through a long chain of operations side by side. Written one after the other,
/// their chains would not fit in the processor's window, and so would not overlap.
template <int Count>
using Abreast = RegisterTile<1, Count>;

inline constexpr int kAbreast = 8;

/// `function` of the vectors at each place.
template <class Function, int Count, class... More>
HWY_INLINE Abreast<Count> each(const Function& function, const Abreast<Count>& first,
                               const More&... more) {
  Abreast<Count> results;
  HEADRACE_UNROLL
  for (int i = 0; i < Count; ++i)
    results.sums[0][i] = function(first.sums[0][i], more.sums[0][i]...);
  return results;
}

/// The coefficients start from the constant term. Those below are minimax fits.
template <int Count, class... Rest>
HWY_INLINE Abreast<Count> polynomial(const Abreast<Count>& x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return each([=](Vector) { return splat(first); }, x);
  } else {
    return each([=](Vector higher, Vector x) { return hn::MulAdd(higher, x, splat(first)); },
                polynomial(x, rest...), x);
  }
}

HWY_INLINE Vector keeping_nan(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

/// 2^x for x up to 128, good to 2e-7. Gives zero for subnormals, which would slow a GEMM down.
template <int Count>
HWY_INLINE Abreast<Count> power_of_two(Abreast<Count> x) {
  // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  x = each([](Vector x) { return at_least(x, splat(-127)); }, x);
  const auto whole = each([&](Vector x) { return x + rounder; }, x);
  const auto part = each([&](Vector x, Vector whole) { return x - (whole - rounder); }, x, whole);
  return each(
      [](Vector whole, Vector factor) {
        return hn::BitCast(kTag,
                           hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), whole))) *
               factor;
      },
      whole,
      polynomial(part, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151672F,
                 0.0013264739F));
}

/// e^x for x that is not positive, as in a softmax.
template <int Count>
HWY_INLINE Abreast<Count> decay(const Abreast<Count>& x) {
  return power_of_two(each([](Vector x) { return x * splat(std::numbers::log2e_v<float>); }, x));
}

HWY_INLINE Vector decay(Vector x) { return decay(Abreast<1>{{{x}}}).sums[0][0]; }

/// The chance that a standard normal exceeds `factor |x|`. Good to 1.2e-7.
template <int Count>
HWY_INLINE Abreast<Count> normal_tail(const Abreast<Count>& x, float factor) {
  const auto t =
      each([=](Vector x) { return at_most(hn::Abs(x) * splat(factor), splat(13.5F)); }, x);
  return power_of_two(polynomial(t, -1.0F, -1.15111291F, -0.459125429F, -0.0527797751F,
                                 0.00750103872F, -0.000481896393F, -4.28716412e-05F,
                                 9.71286772e-06F, -4.40277006e-07F));
}

HWY_INLINE Vector log(Vector x) {
  const Vector beyond = hn::IfThenElse(x == splat(0), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(kInfinity)), hn::Log(kTag, x), beyond);
}

// Where 1 + x rounds, the quotient undoes that.
HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = x + splat(1);
  const auto is_itself = hn::Or(sum == splat(1), x == splat(kInfinity));
  return hn::IfThenElse(is_itself, x, log(sum) * (x / (sum - splat(1))));
}

using Vectors = Abreast<kAbreast>;

template <int Count>
HWY_INLINE Abreast<Count> squares(const Abreast<Count>& x) {
  return each([](Vector x) { return x * x; }, x);
}

/// `x` times two to the integer `power`, which is from -252 to 254.
HWY_INLINE Vector scaled(Vector x, Vector power) {
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xffff, x.raw, power.raw)};
#else
  const auto two_to = [](WordVector n) {
    const auto biased = hn::BitCast(hn::RebindToUnsigned<Tag>(), n + hn::Set(kWordTag, 127));
    return hn::BitCast(kTag, hn::ShiftLeft<23>(biased));
  };
  const WordVector whole = hn::ConvertTo(kWordTag, power), half = hn::ShiftRight<1>(whole);
  return x * two_to(half) * two_to(whole - half);
#endif
}

HWY_INLINE Vectors exp(const Vectors& given) {
  // ln 2 in two parts, of which the first multiplies any exponent exactly.
  const Vector log_of_2 = splat(0.693359375F), rest_of_log = splat(-2.12194440e-4F);
  const Vector rounder = splat(0x1.8p23F);
  const Vectors x =
      each([](Vector x) { return at_most(at_least(x, splat(-105)), splat(100)); }, given);
  const Vectors powers = each(
      [&](Vector x) {
        return hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder) - rounder;
      },
      x);
  const Vectors rests =
      each([&](Vector x,
               Vector n) { return hn::NegMulAdd(n, rest_of_log, hn::NegMulAdd(n, log_of_2, x)); },
           x, powers);
  return each([](Vector x, Vector power) { return scaled(x, power); },
              polynomial(rests, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416683890F,
                         0.00836871006F, 0.00138146139F),
              powers);
}

HWY_INLINE Vectors sigmoid(const Vectors& x) {
  return each([](Vector odds) { return splat(1) / (splat(1) + odds); },
              exp(each([](Vector x) { return hn::Neg(x); }, x)));
}

HWY_INLINE Vectors swish(const Vectors& x) {
  return each([](Vector x, Vector odds) { return x / (splat(1) + odds); }, x,
              exp(each([](Vector x) { return hn::Neg(x); }, x)));
}

// Near zero the quotient would cancel, and Taylor's series takes over.
template <int Count>
HWY_INLINE Abreast<Count> tanh(const Abreast<Count>& x) {
  constexpr float kSlope = -2 * std::numbers::log2e_v<float>;
  return each(
      [](Vector x, Vector near_slope, Vector e) {
        const Vector far = hn::CopySign((splat(1) - e) / (splat(1) + e), x);
        return hn::IfThenElse(hn::Abs(x) < splat(0.4F), x * near_slope, far);
      },
      x,
      polynomial(squares(x), 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835,
                 -1382.0F / 155925),
      power_of_two(each([](Vector x) { return hn::Abs(x) * splat(kSlope); }, x)));
}

HWY_INLINE Vector tanh(Vector x) { return tanh(Abreast<1>{{{x}}}).sums[0][0]; }

HWY_INLINE Vectors erf(const Vectors& x) {
  return each(
      [](Vector x, Vector near_slope, Vector tail) {
        const Vector far = hn::CopySign(hn::NegMulAdd(splat(2), tail, splat(1)), x);
        return hn::IfThenElse(hn::Abs(x) < splat(0.75F), x * near_slope, far);
      },
      x,
      polynomial(squares(x), 1.12837911F, -0.376119286F, 0.112737343F, -0.0263602119F,
                 0.00415879022F),
      normal_tail(x, std::numbers::sqrt2_v<float>));
}

HWY_INLINE Vectors gelu(const Vectors& x) {
  return each(
      [](Vector x, Vector tail) { return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail); },
      x, normal_tail(x, 1));
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
HWY_INLINE Vectors gelu_tanh(const Vectors& x) {
  using namespace std::numbers;
  constexpr auto kSlope = static_cast<float>(-2 * sqrt2 * inv_sqrtpi * log2e);
  const Vectors exponent =
      each([](Vector x, Vector slope) { return at_most(x * slope, splat(128)); }, x,
           polynomial(squares(x), kSlope, kSlope * 0.044715F));
  return each([](Vector x, Vector odds) { return x / (splat(1) + odds); }, x,
              power_of_two(exponent));
}

/// `y = function(x)`, for `count` elements. `y` may be `x`.
template <class Function>
HWY_FLATTEN void map_abreast(const float* x, float* y, int64_t count, const Function& function) {
  Vectors tile;
  int64_t first = 0;
  for (; first + kAbreast * kLanes <= count; first += kAbreast * kLanes) {
    tile.for_each([&](Vector& v, int, int64_t i) { v = load(x + first + i); });
    function(tile).for_each([&](Vector& v, int, int64_t i) { store(v, y + first + i); });
  }
  if (first == count) return;
  tile.for_each([&](Vector& v, int, int64_t i) {
    v = first + i < count ? load(x + first + i, count - first - i) : splat(0);
  });
  function(tile).for_each([&](Vector& v, int, int64_t i) {
    if (first + i < count) store(v, y + first + i, count - first - i);
  });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

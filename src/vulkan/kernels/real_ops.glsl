// The operations on floats, included once for each `Real`. Vulkan has no transcendental functions
// of float64, and allows those of float32 errors of thousands of units, so these are Taylor series.

#define PI Real(3.141592653589793238LF)
#define LOG2_E Real(1.442695040888963407LF)
#define LN_2 Real(0.693147180559945309LF)
#define TWO_TO_63 Real(9223372036854775808.0LF)
#define SQRT_HALF Real(0.707106781186547524LF)

COMMON_OPS(Real)

// lavapipe takes x * 0, x - x and 0 / x for zero, whatever x is.
Real operand(Real x) { return SOFTWARE == 1 ? opaque(x) : x; }
Real op_subtract(Real a, Real b) { return a - operand(b); }
Real op_multiply(Real a, Real b) { return operand(a) * operand(b); }

Real op_abs(Real x) { return abs(x); }
Real op_floor(Real x) { return floor(x); }
Real op_ceil(Real x) { return ceil(x); }
Real op_round(Real x) { return roundEven(x); }
u32 op_is_nan(Real x) { return u32(isnan(x)); }
Real op_minimum(Real a, Real b) { return a < b || isnan(a) ? a : b; }
Real op_maximum(Real a, Real b) { return a > b || isnan(a) ? a : b; }

bool is_finite(Real x) { return abs(x) < Real(INFINITY); }
bool has_sign_bit(Real x) { return floatBitsToInt(f32(x)) < 0; }
Real with_sign_of(Real x, Real size) { return has_sign_bit(x) ? -size : size; }

/// Unlike `ldexp`, it may overflow or underflow.
Real times_power_of_two(Real x, int exponent) {
  exponent = clamp(exponent, 4 - 2 * LARGEST_EXPONENT, 2 * LARGEST_EXPONENT - 2);
  precise Real product = x * ldexp(Real(1), exponent / 2) * ldexp(Real(1), exponent - exponent / 2);
  return product;
}

// What a cast to an integer wraps.
i64 truncated(Real x) {
  return isnan(x) ? 0L : x >= TWO_TO_63 ? 0x7fffffffffffffffL : i64(max(x, -TWO_TO_63));
}
u64 truncated_unsigned(Real x) { return x >= 2 * TWO_TO_63 ? ~0UL : x > 0 ? u64(x) : 0UL; }

// A GPU's quotients and roots may be two units off, which would show in a floor of one that is
// whole. One step of Newton's method mends them.
Real op_divide(Real a, Real b) {
#if SOFTWARE
  return operand(a) / b;
#else
  const Real shrink =
      abs(b) > Real(1e37LF) ? Real(0.125LF) : Real(1);  // Or 1 / b might be flushed.
  precise Real numerator = a * shrink, divisor = b * shrink;
  precise Real reciprocal = 1 / divisor, guess = numerator * reciprocal;
  precise Real mended = fma(fma(-guess, divisor, numerator), reciprocal, guess);
  return is_finite(mended) && guess != 0 ? mended : guess;
#endif
}

Real op_sqrt(Real x) {
  if (x < 0) return Real(NAN);
  precise Real guess = sqrt(x);
#if !SOFTWARE
  precise Real mended = fma(fma(-guess, guess, x), Real(0.5LF) / guess, guess);
  if (is_finite(mended)) return mended;
#endif
  return guess;
}

// Long division, each of whose subtractions is exact.
Real op_remainder(Real a, Real b) {
  if (!is_finite(a) || isnan(b) || b == 0) return Real(NAN);
  precise Real rest = abs(a);
  int exponent;
  const Real mantissa = frexp(abs(b), exponent);
  while (rest >= abs(b) && mantissa > 0) {
    if (frexp(rest, exponent) < mantissa) --exponent;
    rest -= ldexp(2 * mantissa, exponent - 1);
  }
  return with_sign_of(a, rest);
}

// ---- Exponentials and logarithms

/// Up to ln 2 / 2.
Real expm1_of_small(Real x) {
  Real sum = 1;
  [[unroll]] for (int n = TERMS(7, 13); n > 1; --n)
    sum = 1 + sum * (x * (Real(1) / n));
  return x * sum;
}

Real op_exp(Real x) {
  // ln 2 in two parts, of which the first has few enough bits for an exact product.
  const Real kLn2High = Real(0.693145751953125LF), kLn2Low = Real(1.42860682030941723e-6LF);
  if (!(abs(x) < LARGEST_EXPONENT)) return x < 0 ? Real(0) : x * Real(INFINITY);
  const Real twos = roundEven(x * LOG2_E);
  precise Real rest = (x - twos * kLn2High) - twos * kLn2Low;
  return times_power_of_two(1 + expm1_of_small(rest), int(twos));
}

/// Its error grows with `x`, by when a weight is negligible.
Real fast_exp(Real x) { return TERMS(exp2(x * LOG2_E), op_exp(x)); }

Real op_expm1(Real x) { return abs(x) < LN_2 / 2 ? expm1_of_small(x) : op_exp(x) - 1; }

/// `sign * x^3 / 3 + x^5 / 5...`, which is atanh or atan less `x`, up to 0.27.
Real odd_series(Real x, Real sign) {
  Real sum = 0;
  [[unroll]] for (int n = TERMS(13, 27); n > 1; n -= 2)
    sum = (sum + Real(1) / n) * (sign * x * x);
  return x * sum;
}

/// `x / 2^twos - 1`, which is near 0. `x` is positive and finite.
Real mantissa_less_one(Real x, out int twos) {
  const Real mantissa = frexp(x, twos);
  if (mantissa < SQRT_HALF) --twos;
  precise Real rest = (mantissa < SQRT_HALF ? 2 * mantissa : mantissa) - 1;
  return rest;
}

Real op_log(Real x) {
  if (!(x > 0 && is_finite(x))) return x == 0 ? -Real(INFINITY) : x > 0 ? x : Real(NAN);
  int twos;
  const Real rest = mantissa_less_one(x, twos), ratio = rest / (rest + 2);
  return twos * LN_2 + 2 * (ratio + odd_series(ratio, Real(1)));
}

// The ratio undoes the rounding of 1 + x.
Real op_log1p(Real x) {
  precise Real sum = 1 + x, added = sum - 1;
  return added == 0 ? x : added == x ? op_log(sum) : op_log(sum) * (x / added);
}

/// Veltkamp's split: the product of two such is exact.
Real high_half(Real x) {
  precise Real scaled = x * ((1 << (MANTISSA_BITS + 1) / 2) + 1), high = scaled - (scaled - x);
  return high;
}

/// For a positive base and a result in range. The exponent multiplies the error of the logarithm,
/// so the largest terms of their product are exact.
Real power_in_range(Real base, Real exponent) {
  int twos;
  const Real rest = mantissa_less_one(base, twos), rest_high = high_half(rest);
  const Real ratio = rest / (rest + 2), ratio_high = high_half(ratio);
  const Real high = high_half(exponent), whole = roundEven(high * twos);
  precise Real ratio_low =
      (rest - 2 * ratio_high - ratio_high * rest_high - ratio_high * (rest - rest_high)) /
      (rest + 2);
  precise Real low = exponent - high, fraction = (high * twos - whole) + low * twos;
  const Real small = fraction * LN_2 +
                     2 * (low * ratio_high + exponent * (ratio_low + odd_series(ratio, Real(1))));
  return times_power_of_two(op_exp(2 * high * ratio_high) * op_exp(small), int(whole));
}

Real op_power(Real base, Real exponent) {
  const int kMostMultiplied = 8;
  const bool is_whole = floor(exponent) == exponent;
  if (is_whole && abs(exponent) <= kMostMultiplied) {
    const Real factor = exponent < 0 ? op_divide(Real(1), base) : base;
    Real product = 1;
    for (int i = int(abs(exponent)); i > 0; --i) product *= factor;
    return product;
  }
  if (base == 1 || (base == -1 && isinf(exponent))) return Real(1);
  if (base < 0 && is_finite(base) && !is_whole) return Real(NAN);
  const Real logarithm = exponent * op_log(abs(base));
  const Real size = abs(logarithm) < LARGEST_EXPONENT * LN_2 ? power_in_range(abs(base), exponent)
                                                             : op_exp(logarithm);
  const bool is_odd = is_whole && floor(exponent / 2) != exponent / 2;
  return is_odd ? with_sign_of(base, size) : size;
}

// ---- Circular functions

void sine_and_cosine(Real x, out Real sine, out Real cosine) {
  Real rest = abs(x);
  u32 quadrant = 0U;
  if (rest > PI / 4 && is_finite(x)) {
    int exponent;
    const u64 mantissa = u64(ldexp(frexp(rest, exponent), MANTISSA_BITS));
    u64 next_bits;
    const u64 turns = turns_of(mantissa, exponent - MANTISSA_BITS, next_bits);
    quadrant = u32((turns + (1UL << 61)) >> 62);
    rest = (Real(i64(turns - (u64(quadrant) << 62))) + Real(next_bits) / (2 * TWO_TO_63)) *
           (PI / TWO_TO_63);
  }
  Real odd = 1, even = 1;
  [[unroll]] for (int n = TERMS(10, 18); n > 0; n -= 2) {
    odd = 1 - odd * (rest * rest * (Real(1) / (n * (n + 1))));
    even = 1 - even * (rest * rest * (Real(1) / (n * (n - 1))));
  }
  odd *= rest;
  sine = with_sign_of(x, (quadrant % 2U == 0U ? odd : even) * (quadrant < 2U ? 1 : -1));
  cosine = (quadrant % 2U == 0U ? even : -odd) * (quadrant < 2U ? 1 : -1);
  if (isinf(x)) sine = cosine = Real(NAN);
}

#define OF_ANGLE(name, result)        \
  Real name(Real x) {                 \
    Real sine, cosine;                \
    sine_and_cosine(x, sine, cosine); \
    return result;                    \
  }
OF_ANGLE(op_sin, sine)
OF_ANGLE(op_cos, cosine)
OF_ANGLE(op_tan, sine / cosine)

Real op_atan(Real x) {
  const Real kSqrt3 = Real(1.732050807568877294LF);
  const Real small = abs(x) > 1 ? 1 / abs(x) : abs(x);
  const bool is_turned = small > 2 - kSqrt3;
  const Real rest = is_turned ? (small * kSqrt3 - 1) / (small + kSqrt3) : small;
  const Real angle = (is_turned ? PI / 6 : Real(0)) + (rest + odd_series(rest, Real(-1)));
  return with_sign_of(x, abs(x) > 1 ? PI / 2 - angle : angle);
}

Real op_asin(Real x) { return op_atan(x / op_sqrt((1 - x) * (1 + x))); }
Real op_acos(Real x) { return 2 * op_atan(op_sqrt((1 - x) / (1 + x))); }

// ---- Hyperbolic functions

#define FAR Real(20.0LF)  // From here on, e^-x is lost beside e^x.
#define HUGE Real(1e9LF)  // And 1 beside a square.

Real half_exp(Real x) {
  const Real root = op_exp(x / 2);
  precise Real product = root * Real(0.5LF) * root;
  return product;
}

Real op_sinh(Real x) {
  const Real grown = op_expm1(abs(x));
  return with_sign_of(x, abs(x) > FAR ? half_exp(abs(x)) : (grown + grown / (grown + 1)) / 2);
}

Real op_cosh(Real x) {
  const Real grown = half_exp(abs(x));
  return grown + Real(0.25LF) / grown;
}

Real op_tanh(Real x) {
  const Real grown = op_expm1(2 * abs(x));
  return with_sign_of(x, abs(x) > FAR ? Real(1) : grown / (grown + 2));
}

Real op_asinh(Real x) {
  const Real size = abs(x);
  return with_sign_of(
      x, size > HUGE ? op_log(size) + LN_2 : op_log1p(size + x * x / (1 + sqrt(1 + x * x))));
}

Real op_acosh(Real x) {
  if (x < 1) return Real(NAN);
  return x > HUGE ? op_log(x) + LN_2 : op_log1p(x - 1 + sqrt((x - 1) * (x + 1)));
}

Real op_atanh(Real x) { return with_sign_of(x, op_log1p(2 * abs(x) / (1 - abs(x))) / 2); }

// ---- Activations

Real op_sigmoid(Real x) { return 1 / (1 + fast_exp(-x)); }

// (1 + tanh u) / 2 is the sigmoid of 2u.
Real op_gelu_tanh(Real x) {
  return x * op_sigmoid(Real(1.5957691216057308LF) * x * (1 + Real(0.044715LF) * x * x));
}

#define ERF_SERIES_LIMIT TERMS(Real(0.5LF), Real(2))

/// Up to that limit. Every term is positive.
Real erf_of_small(Real x) {
  Real sum = 1;
  for (int n = TERMS(13, 65); n > 1; n -= 2) sum = 1 + sum * (2 * x * x * (Real(1) / n));
  return Real(1.128379167095512574LF) * x * op_exp(-x * x) * sum;
}

/// Of `x` from 0 on.
Real erfc_of_positive(Real x) {
#if MANTISSA_BITS == 24
  // Abramowitz and Stegun's formula 7.1.26, whose error is that of rounding to float32.
  const f32 t = 1 / (1 + 0.3275911 * x);
  return t *
         (0.254829592 +
          t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) *
         fast_exp(-x * x);
#else
  if (x < ERF_SERIES_LIMIT) return 1 - erf_of_small(x);
  Real fraction = x;  // Laplace's continued fraction.
  for (int n = 64; n > 0; --n) fraction = x + n / (2 * fraction);
  return Real(0.564189583547756287LF) * op_exp(-x * x) / fraction;
#endif
}

Real op_erf(Real x) {
  return abs(x) < ERF_SERIES_LIMIT ? erf_of_small(x)
                                   : with_sign_of(x, 1 - erfc_of_positive(abs(x)));
}

Real op_gelu(Real x) {
  const Real tail = erfc_of_positive(abs(x) * SQRT_HALF) / 2;
  return x * (x < 0 ? tail : 1 - tail);
}

// ---- Float8 E4M3

Real op_to_e4m3(Real x) {
  if (isnan(x)) return Real(0x7f);
  const Real size = min(abs(x), Real(448));
  int exponent;
  frexp(max(size, Real(0.015625LF)), exponent);
  return roundEven(size * ldexp(Real(1), 4 - exponent)) + (exponent + 5) * 8 +
         (has_sign_bit(x) ? 0x80 : 0);
}

Real op_from_e4m3(Real encoding) {
  const int magnitude = encoding >= 0 && encoding < 256 ? int(encoding) & 0x7f : 0x7f;
  if (magnitude == 0x7f) return Real(NAN);
  const int binade = max(magnitude / 8 - 1, 0);
  const Real size = Real(magnitude - binade * 8 << binade) / 512;
  return encoding < 0x80 ? size : -size;
}

#undef Real
#undef MANTISSA_BITS
#undef LARGEST_EXPONENT
#undef TERMS
#undef PI
#undef LOG2_E
#undef LN_2
#undef TWO_TO_63
#undef SQRT_HALF
#undef FAR
#undef HUGE

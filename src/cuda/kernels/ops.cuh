// The element-wise operations, under the names of ir::MapOp and with the meanings that
// ir/scalar_ops.h gives them. Generated formulas call these.
#pragma once

#include "prelude.cuh"

namespace op {

template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

template <class To, class From>
__forceinline__ Wide<To> cast(From x) {
  if constexpr (kSame<To, boolean>) {
    return x != 0;
  } else if constexpr (kIsHalf<To>) {
    return widen(narrow<To>(f32(x)));
  } else if constexpr (kIsReal<From> && !kIsReal<To>) {
    if (x != x) return 0;
    return kSame<To, u64> ? To(u64(x)) : To(i64(x));  // The hardware saturates.
  } else {
    return To(x);
  }
}

// Integer arithmetic is unsigned, where wrapping is defined.
#define HEADRACE_ARITHMETIC(name, symbol)                      \
  template <class T>                                           \
  __forceinline__ T name(T a, T b) {                           \
    if constexpr (kIsReal<T>) return a symbol b;               \
    if constexpr (!kIsReal<T>) return T(u64(a) symbol u64(b)); \
  }
HEADRACE_ARITHMETIC(add, +)
HEADRACE_ARITHMETIC(subtract, -)
HEADRACE_ARITHMETIC(multiply, *)
HEADRACE_ARITHMETIC(bit_and, &)
HEADRACE_ARITHMETIC(bit_or, |)
HEADRACE_ARITHMETIC(bit_xor, ^)

#define HEADRACE_REAL(name, function)                        \
  __forceinline__ f32 name(f32 x) { return function##f(x); } \
  __forceinline__ f64 name(f64 x) { return ::function(x); }
HEADRACE_REAL(floor, floor)
HEADRACE_REAL(ceil, ceil)
HEADRACE_REAL(round, rint)
HEADRACE_REAL(sqrt, sqrt)
HEADRACE_REAL(exp, exp)
HEADRACE_REAL(expm1, expm1)
HEADRACE_REAL(log, log)
HEADRACE_REAL(log1p, log1p)
HEADRACE_REAL(sin, sin)
HEADRACE_REAL(cos, cos)
HEADRACE_REAL(tan, tan)
HEADRACE_REAL(asin, asin)
HEADRACE_REAL(acos, acos)
HEADRACE_REAL(atan, atan)
HEADRACE_REAL(sinh, sinh)
HEADRACE_REAL(cosh, cosh)
HEADRACE_REAL(tanh, tanh)
HEADRACE_REAL(asinh, asinh)
HEADRACE_REAL(acosh, acosh)
HEADRACE_REAL(atanh, atanh)
HEADRACE_REAL(erf, erf)

__forceinline__ f32 fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__forceinline__ f32 fast_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr f32 kLog2E = 1.4426950408889634F;

__forceinline__ f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
__forceinline__ f32 sigmoid(f32 x) { return fast_reciprocal(1 + fast_exp2(-kLog2E * x)); }

__forceinline__ f64 gelu(f64 x) { return x / 2 * erfc(x * -0.7071067811865476); }

// The normal distribution's tail by Abramowitz and Stegun's formula 26.2.17, whose error of 7.5e-8
// is that of rounding to float32. It takes half the instructions of erff.
__forceinline__ f32 gelu(f32 x) {
  const f32 t = fast_reciprocal(1 + 0.2316419F * fabsf(x));
  const f32 series =
      t * (0.127414796F +
           t * (-0.142248368F + t * (0.710706871F + t * (-0.726576013F + t * 0.530702714F))));
  const f32 tail = series * fast_exp2(-kLog2E / 2 * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

// For a result that is stored as a half, and often the slowest part of a matmul's epilogue. The
// polynomial is a minimax fit of the tail's logarithm, and gives the tail within 3e-7.
__forceinline__ f32 gelu_for_half(f32 x) {
  const f32 t = fabsf(x);
  const f32 tail = fast_exp2(
      -1 +
      t * (-1.15109136F +
           t * (-0.459254681F + t * (-0.05256124F + t * (0.0073975123F + t * -0.000520458849F)))));
  return x * (x < 0 ? tail : 1 - tail);
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
template <class T>
__forceinline__ T gelu_tanh(T x) {
  return x * sigmoid(x * (T(1.5957691216057308) + T(1.5957691216057308 * 0.044715) * x * x));
}

// Float8 E4M3, as ir/scalar_ops.h has it.
template <class T>
__forceinline__ u8 e4m3_bits(T x) {
#if __CUDA_ARCH__ >= 890
  if constexpr (kSame<T, f32>) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
    return u8(pair);
  }
#endif
  if (x != x) return 0x7f;
  const T size = fmin(fabs(x), T(448));
  const int exponent = size == 0 ? -6 : max(ilogb(size), -6);
  return int(rint(ldexp(size, 3 - exponent))) + (exponent + 6) * 8 +
         (copysign(T(1), x) < 0 ? 0x80 : 0);
}

template <class T>
__forceinline__ T to_e4m3(T x) {
  return e4m3_bits(x);
}

// In the bits of a float16, an encoding stands for a 256th of its number.
template <class T>
__forceinline__ T from_e4m3(T encoding) {
  const u32 bits = encoding >= 0 && encoding < 256 ? u32(encoding) : 0x7f;
  const u16 half = (bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7;
  return widen(f16{half}) * 256;
}

template <class T>
__forceinline__ bool is_nan(T x) {
  return x != x;
}

template <class T>
__forceinline__ T negate(T x) {
  return kIsReal<T> ? -x : subtract(T(0), x);
}

template <class T>
__forceinline__ T abs(T x) {
  if constexpr (kIsReal<T>) return fabs(x);
  if constexpr (!kIsReal<T>) return kIsSigned<T> && x < T(0) ? negate(x) : x;
}

template <class T>
__forceinline__ T sign(T x) {
  return x > T(0) ? T(1) : x < T(0) ? T(-1) : x;
}

template <class T>
__forceinline__ T bit_not(T x) {
  return kSame<T, bool> ? !x : T(~u64(x));
}

template <class T>
__forceinline__ T divide(T a, T b) {
  if constexpr (!kIsReal<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == T(-1)) return negate(a);
  }
  return a / b;
}

template <class T>
__forceinline__ T remainder(T a, T b) {
  if constexpr (kIsReal<T>) return fmod(a, b);
  if constexpr (!kIsReal<T>) return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
}

template <class T>
__forceinline__ T power(T base, T exponent) {
  if constexpr (kIsReal<T>) {
    return pow(base, exponent);
  } else {
    if (kIsSigned<T> && exponent < T(0) && base != 1 && base != T(-1)) return 0;
    u64 result = 1, factor = base;
    for (u64 bits = exponent; bits != 0; bits >>= 1, factor *= factor) {
      if (bits & 1) result *= factor;
    }
    return T(result);
  }
}

template <class T>
__forceinline__ T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
__forceinline__ T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

#if __CUDA_ARCH__ >= 800
__forceinline__ f32 minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__forceinline__ f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T>
__forceinline__ T shift_left(T a, T b) {
  return u64(b) < 64 ? T(u64(a) << u64(b)) : 0;
}

template <class T>
__forceinline__ T shift_right(T a, T b) {
  const u64 fill = kIsSigned<T> && a < T(0) ? ~u64(0) : 0;
  return T(u64(b) < 64 ? ((u64(a) ^ fill) >> u64(b)) ^ fill : fill);
}

template <class T>
__forceinline__ bool equal(T a, T b) {
  return a == b;
}
template <class T>
__forceinline__ bool less(T a, T b) {
  return a < b;
}
template <class T>
__forceinline__ bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
__forceinline__ T select(bool condition, T a, T b) {
  return condition ? a : b;
}

// The parts of `quantize`.

/// A conversion takes NaN to zero, which is the lowest value only of uint8.
template <class To>
__forceinline__ f32 without_nan(f32 x) {
  return kSame<To, i8> ? fmaxf(x, -128.0F) : x;
}

/// `x` rounded, within the range of int8 or uint8.
template <class To>
__forceinline__ To saturated(f32 x) {
  u32 value;
  if constexpr (kSame<To, u8>) asm("cvt.rni.u8.f32 %0, %1;" : "=r"(value) : "f"(x));
  if constexpr (kSame<To, i8>)
    asm("cvt.rni.s8.f32 %0, %1;" : "=r"(value) : "f"(without_nan<To>(x)));
  return To(value);
}

/// The same for whole words. The assembler makes one instruction of two conversions and their
/// packing.
template <class To, int N>
__forceinline__ auto saturated_words(const Vec<f32, N>& x) {
  const auto shifted_in = [&](u32 word, int i) {
    const i32 low = __float2int_rn(without_nan<To>(x[i]));
    const i32 high = __float2int_rn(without_nan<To>(x[i + 1]));
    if constexpr (kSame<To, u8>)
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    if constexpr (kSame<To, i8>)
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    return word;
  };
  return each_lane<N / 4>([&](int i) { return shifted_in(shifted_in(0, 4 * i + 2), 4 * i); });
}

/// `x / scale` without the slow instruction. One correction makes the guess that of a division.
__forceinline__ f32 quotient(f32 x, f32 scale, f32 reciprocal) {
  const f32 guess = __fmul_rn(x, reciprocal);
  const f32 corrected = fmaf(fmaf(-guess, scale, x), reciprocal, guess);
  return corrected == corrected ? corrected : guess;
}

/// `round(x)` without the slow instruction. It is exact up to 2^22, far beyond where int8
/// saturates.
__forceinline__ f32 rounded_step(f32 x) {
  constexpr f32 kHasNoFraction = 0x1.8p23F;
  return __fadd_rn(x, kHasNoFraction) - kHasNoFraction;
}

}  // namespace op

/// Where a gather reports an index that is out of range. It lies in host memory.
struct alignas(16) Status {
  i64 site;
  i64 index;
};

/// `index` counted from the front. One that is out of range is reported, and clears `valid`.
__forceinline__ Index checked_index(i64 index, i64 size, Status* status, i64 site, bool& valid) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  // One store, so that racing threads cannot mix their reports.
  asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(status), "l"(site), "l"(index));
  valid = false;
  return 0;
}

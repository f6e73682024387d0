// The element-wise operations, under the names of ir::MapOp and with the meanings that
// ir/scalar_ops.h gives them. Generated formulas call these.
#include "prelude.glsl"

// The same for every type.
#define COMMON_OPS(T)                                               \
  T op_add(T a, T b) { return a + b; }                              \
  T op_negate(T x) { return -x; }                                   \
  T op_sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; } \
  u32 op_equal(T a, T b) { return u32(a == b); }                    \
  u32 op_less(T a, T b) { return u32(a < b); }                      \
  u32 op_less_equal(T a, T b) { return u32(a <= b); }               \
  T op_select(u32 condition, T a, T b) { return condition != 0U ? a : b; }

// `U` is the unsigned type of the same `bits`. GLSL's % leaves negative operands undefined.
#define INTEGER_OPS(T, U, bits)                                                              \
  COMMON_OPS(T)                                                                              \
  T op_subtract(T a, T b) { return a - b; }                                                  \
  T op_multiply(T a, T b) { return a * b; }                                                  \
  T op_abs(T x) { return x < T(0) ? -x : x; }                                                \
  T op_minimum(T a, T b) { return min(a, b); }                                               \
  T op_maximum(T a, T b) { return max(a, b); }                                               \
  T op_bit_not(T x) { return ~x; }                                                           \
  T op_bit_and(T a, T b) { return a & b; }                                                   \
  T op_bit_or(T a, T b) { return a | b; }                                                    \
  T op_bit_xor(T a, T b) { return a ^ b; }                                                   \
  T op_shift_left(T a, T b) { return U(b) < U(bits) ? a << int(b) : T(0); }                  \
  T op_shift_right(T a, T b) { return U(b) < U(bits) ? a >> int(b) : a >> (bits - 1) >> 1; } \
  T op_divide(T a, T b) {                                                                    \
    if (b == T(0)) return T(0);                                                              \
    const T quotient = T(U(op_abs(a)) / U(op_abs(b)));                                       \
    return (a < T(0)) == (b < T(0)) ? quotient : -quotient;                                  \
  }                                                                                          \
  T op_remainder(T a, T b) { return b == T(0) ? b : a - op_divide(a, b) * b; }               \
  T op_power(T base, T exponent) {                                                           \
    if (exponent < T(0) && op_abs(base) != T(1)) return T(0);                                \
    T result = T(1);                                                                         \
    for (U rest = U(exponent); rest != U(0); rest >>= 1, base *= base) {                     \
      if ((rest & U(1)) != U(0)) result *= base;                                             \
    }                                                                                        \
    return result;                                                                           \
  }

INTEGER_OPS(i32, u32, 32)
INTEGER_OPS(u32, u32, 32)
INTEGER_OPS(i64, u64, 64)
INTEGER_OPS(u64, u64, 64)

/// The bits of 1 / 2 pi, after a word of zeros. They reach as far as the largest float64 needs.
const u64 kTurnsInRadian[] = {0UL,
                              0x28be60db9391054aUL,
                              0x7f09d5f47d4d3770UL,
                              0x36d8a5664f10e410UL,
                              0x7f9458eaf7aef158UL,
                              0x6dc91b8e909374b8UL,
                              0x01924bba82746487UL,
                              0x3f877ac72c4a69cfUL,
                              0xba208d7d4baed121UL,
                              0x3a671c09ad17df90UL,
                              0x4e64758e60d4ce7dUL,
                              0x272117e2ef7e4a0eUL,
                              0xc7fe25fff7816603UL,
                              0xfbcbc462d6829b47UL,
                              0xdb4d9fb3c9f2c26dUL,
                              0xd3d18fd9a797fa8bUL,
                              0x5d49eeb1faf97c5eUL,
                              0xcf41ce7de294a4baUL,
                              0x9afed7ec47e35742UL,
                              0x1580cc11bf1edaeaUL};

u64 turns_from_bit(int first) {
  const int word = first / 64, shift = first % 64;
  return kTurnsInRadian[word] << shift | kTurnsInRadian[word + 1] >> 1 >> (63 - shift);
}

/// Payne and Hanek's reduction: `mantissa * 2^exponent` radians as a fraction of a turn. Returns
/// its first 64 bits, and sets the next.
u64 turns_of(u64 mantissa, int exponent, out u64 next_bits) {
  const u64 high = turns_from_bit(exponent + 64), low = turns_from_bit(exponent + 128);
  const u64 kLowHalf = 0xffffffffUL;
  const u64 first =
      (mantissa >> 32) * (low & kLowHalf) + ((mantissa & kLowHalf) * (low & kLowHalf) >> 32);
  const u64 second = (mantissa & kLowHalf) * (low >> 32) + (first & kLowHalf);
  next_bits = mantissa * low;
  return mantissa * high + (mantissa >> 32) * (low >> 32) + (first >> 32) + (second >> 32);
}

#define Real f32
#define MANTISSA_BITS 24
#define LARGEST_EXPONENT 128
#define TERMS(for_f32, for_f64) for_f32
#include "real_ops.glsl"

#if FLOAT64
#define Real f64
#define MANTISSA_BITS 53
#define LARGEST_EXPONENT 1024
#define TERMS(for_f32, for_f64) for_f64
#include "real_ops.glsl"
#endif

f32 op_quantize(f32 x, f32 scale, f32 zero_point, f32 lowest) {
  const f32 steps = roundEven(op_divide(x, scale)) + zero_point;
  return steps > lowest ? min(steps, lowest + 255.0) : lowest;
}

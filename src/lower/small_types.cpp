#include "lower/small_types.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "base/elements.h"
#include "lower/formulas.h"

namespace headrace::lower {
namespace {

constexpr int kAbsent = -1;

/// A sign, an exponent and a mantissa. The encodings given here are those without the sign.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  int largest;
  int infinity;
  /// It is the encoding of minus zero in the formats that have no such number.
  int nan;

  int sign() const { return 1 << (exponent_bits + mantissa_bits); }

  double number(int encoding) const {
    const int magnitude = encoding & (sign() - 1);
    const int one = 1 << mantissa_bits;
    const double unit = (encoding & sign()) != 0 ? -1 : 1;
    if (magnitude == infinity) return unit * kInfinity;
    if (encoding == nan || magnitude > largest) return NAN;
    const int exponent = magnitude / one;
    const int significand = exponent == 0 ? 2 * magnitude : one + magnitude % one;
    return unit * std::ldexp(significand, exponent - bias - mantissa_bits);
  }
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3fn: return {4, 3, 7, 0x7e, kAbsent, 0x7f};
    case DType::f8e4m3fnuz: return {4, 3, 8, 0x7f, kAbsent, 0x80};
    case DType::f8e5m2: return {5, 2, 15, 0x7b, 0x7c, 0x7e};
    case DType::f8e5m2fnuz: return {5, 2, 16, 0x7f, kAbsent, 0x80};
    case DType::f6e2m3: return {2, 3, 1, 0x1f, kAbsent, kAbsent};
    case DType::f6e3m2: return {3, 2, 3, 0x1f, kAbsent, kAbsent};
    case DType::f4e2m1: return {2, 1, 1, 0x7, kAbsent, kAbsent};
    default: broken_invariant("a small float with a sign");
  }
}

constexpr int kE8m0Bias = 127, kE8m0Nan = 255;

/// `number(index)` for each of `indices`, which are below `count`.
template <class Number>
Value looked_up(const Value& indices, int count, DType dtype, Number number) {
  std::vector<double> table(count);
  for (int i = 0; i < count; ++i) table[i] = number(i);
  return take(ir::constant(from_reals(dtype, {count}, table)), cast(indices, DType::i64), 0);
}

Value log2(const Value& x) { return log(x) * std::numbers::log2e; }
Value round(const Value& x) { return map(MapOp::round, {x}); }

/// `x` within these limits, with NaN as the lowest.
Value confined(const Value& x, double lowest, double highest) {
  return select(x > lowest, minimum(x, like(x, highest)), like(x, lowest));
}

// The logarithm may put a number next to a power of two on the wrong side of it. Either exponent
// then rounds to that power.
Value float_encodings(const Value& x, const FloatFormat& format, bool saturate) {
  const int lowest = 1 - format.bias;
  const int binades = 1 << format.exponent_bits;
  const Value size = abs(x);
  const Value is_nan = map(MapOp::is_nan, {x});
  const Value binade = confined(floor(log2(size)) - lowest, 0, binades - 1);
  const Value per_step = looked_up(binade, binades, x.dtype(), [&](int i) {
    return std::ldexp(1, format.mantissa_bits - lowest - i);
  });
  const Value exact = round(size * per_step) + binade * (1 << format.mantissa_bits);
  const int special = format.infinity != kAbsent ? format.infinity : format.nan;
  const int too_large = saturate || special == kAbsent ? format.largest : special;
  const Value encoding = select(exact > format.largest, like(x, too_large), exact);

  Value negative = (x < 0) | (1 / x < 0);
  if (format.nan == format.sign()) negative = negative & (encoding > 0) & (encoding < format.nan);
  return select(is_nan, like(x, format.nan != kAbsent ? format.nan : format.sign()),
                select(negative, encoding + format.sign(), encoding));
}

Value exponent_encodings(const Value& x, Rounding rounding) {
  const Value size = abs(cast(x, DType::f64));
  const auto power = [&](const Value& encoding) {
    return looked_up(encoding, kE8m0Nan + 1, DType::f64,
                     [](int i) { return std::ldexp(1, i - kE8m0Bias); });
  };
  const Value near = confined(round(log2(size)) + kE8m0Bias, 0, kE8m0Nan);
  Value encoding = maximum(near - cast(size < power(near), DType::f64), like(size, 0));
  if (rounding.mode == Rounding::Mode::up)
    encoding = encoding + cast(power(encoding) < size, DType::f64);
  if (rounding.mode == Rounding::Mode::nearest) {
    encoding = encoding + cast(power(encoding) * 1.5 <= size, DType::f64);
  }
  encoding = minimum(encoding, like(size, rounding.saturate ? kE8m0Nan - 1 : kE8m0Nan));
  Value undefined = map(MapOp::is_nan, {size});
  if (!rounding.saturate) undefined = undefined | (size < std::ldexp(1, -kE8m0Bias));
  return select(undefined, like(size, kE8m0Nan), encoding);
}

/// The low bits of bytes, with the sign extended if they are signed.
Value low_bits(const Value& bytes, DType dtype) {
  const Value unused = like(bytes, 8 - bits_of(dtype));
  return map(MapOp::shift_right, {map(MapOp::shift_left, {bytes, unused}), unused});
}

}  // namespace

Value decoded(const Value& x) {
  if (!is_small(x.dtype())) return x;
  const Value& encodings = storage_of(x);
  // Only a caller's bytes can have stray high bits.
  if (is_small_integer(x.dtype()))
    return encodings.is_constant() ? encodings : low_bits(encodings, x.dtype());
  if (x.dtype() == DType::f8e4m3fn) return map(MapOp::from_e4m3, {cast(encodings, DType::f32)});
  return looked_up(encodings, 256, DType::f32, [&](int encoding) {
    if (x.dtype() != DType::f8e8m0) return format_of(x.dtype()).number(encoding);
    return encoding == kE8m0Nan ? NAN : std::ldexp(1, encoding - kE8m0Bias);
  });
}

Value encoded(const Value& x, DType dtype, Rounding rounding) {
  if (!is_computable(x.dtype()) || !is_computable(storage_type(dtype))) {
    fail(ErrorKind::invalid_model, "{} cannot be cast to {}", x.dtype(), dtype);
  }
  if (!is_small(dtype)) return cast(x, dtype);
  if (is_small_integer(dtype))
    return labelled(low_bits(cast(x, storage_type(dtype)), dtype), dtype);
  if (dtype == DType::f8e4m3fn && rounding.saturate)
    return labelled(cast(map(MapOp::to_e4m3, {as_reals(x)}), DType::u8), dtype);
  const Value encodings = dtype == DType::f8e8m0
                              ? exponent_encodings(x, rounding)
                              : float_encodings(as_reals(x), format_of(dtype), rounding.saturate);
  return labelled(cast(encodings, DType::u8), dtype);
}

}  // namespace headrace::lower

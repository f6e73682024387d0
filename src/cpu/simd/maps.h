// Element-wise operations on arrays.
#pragma once

#include "cpu/simd/math.h"
#include "ir/scalar_ops.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

template <Vector (*Function)(Vector)>
HWY_FLATTEN void unary(const void* const* arguments, void* result, int64_t count) {
  const auto* x = static_cast<const float*>(arguments[0]);
  auto* y = static_cast<float*>(result);
  constexpr int kUnrolled = 4;
  for (; count >= kUnrolled * kLanes; count -= kUnrolled * kLanes) {
    RegisterTile<1, kUnrolled> tile;
    tile.for_each([&](Vector& v, int, int64_t i) { v = Function(load(x + i)); });
    tile.for_each([&](Vector& v, int, int64_t i) { store(v, y + i); });
    x += kUnrolled * kLanes;
    y += kUnrolled * kLanes;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    store(Function(load(x + i, count - i)), y + i, count - i);
  }
}

template <Vectors (*Function)(const Vectors&)>
void unary_abreast(const void* const* arguments, void* result, int64_t count) {
  map_abreast(static_cast<const float*>(arguments[0]), static_cast<float*>(result), count,
              [](const Vectors& x) { return Function(x); });
}

/// Highway's `Function` for arguments of a size below `Limit`, and the C library's for the rest.
template <class D, ir::MapOp Op, hn::Vec<D> (*Function)(D, hn::Vec<D>), int Limit>
HWY_FLATTEN void within(const void* const* arguments, void* result, int64_t count) {
  using T = hn::TFromD<D>;
  constexpr D kAll;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(kAll));
  constexpr T kTiny = 1e-30;  // Below this, intermediate results can be subnormal.
  const auto apply = [&](const T* x, T* y) {
    const auto given = hn::LoadU(kAll, x), size = hn::Abs(given);
    const auto is_large = hn::Or(size > hn::Set(kAll, kTiny), size == hn::Zero(kAll));
    const auto is_within = hn::And(is_large, size < hn::Set(kAll, Limit));
    hn::StoreU(Function(kAll, hn::IfThenElseZero(is_within, given)), kAll, y);
    if (hn::AllTrue(kAll, is_within)) return;
    std::array<T, kStep> others{}, is_done{};
    hn::StoreU(given, kAll, others.data());
    hn::StoreU(hn::IfThenElseZero(is_within, hn::Set(kAll, 1)), kAll, is_done.data());
    for (int64_t i = 0; i < kStep; ++i) {
      if (is_done[i] == 0) y[i] = ir::map_scalar<T>(Op, others[i], 0);
    }
  };
  const auto* x = static_cast<const T*>(arguments[0]);
  auto* y = static_cast<T*>(result);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) apply(x + i, y + i);
  if (i == count) return;
  std::array<T, kStep> last{};
  std::copy(x + i, x + count, last.begin());
  apply(last.data(), last.data());
  std::copy_n(last.begin(), count - i, y + i);
}

template <Vector (*Function)(Vector, Vector)>
HWY_FLATTEN void binary(const void* const* arguments, void* result, int64_t count) {
  const auto* a = static_cast<const float*>(arguments[0]);
  const auto* b = static_cast<const float*>(arguments[1]);
  auto* y = static_cast<float*>(result);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    store(Function(load(a + i, lanes), load(b + i, lanes)), y + i, lanes);
  });
}

inline HWY_FLATTEN void select(const void* const* arguments, void* result, int64_t count) {
  const auto* chosen = static_cast<const uint8_t*>(arguments[0]);
  const auto* a = static_cast<const float*>(arguments[1]);
  const auto* b = static_cast<const float*>(arguments[2]);
  auto* y = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto flags = hn::PromoteTo(kWordTag, hn::LoadU(hn::Rebind<uint8_t, Tag>(), chosen + i));
    const auto is_false = hn::RebindMask(kTag, flags == hn::Zero(kWordTag));
    store(hn::IfThenElse(is_false, load(b + i), load(a + i)), y + i);
  }
  for (; i < count; ++i) y[i] = chosen[i] != 0 ? a[i] : b[i];
}

HWY_INLINE Vector difference(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector quotient(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) { return hn::Round(x); }

HWY_INLINE Vector tangent(Tag tag, Vector x) { return hn::Sin(tag, x) / hn::Cos(tag, x); }
HWY_INLINE Vector hyperbolic_cosine(Tag tag, Vector x) {
  const Vector half = hn::Exp(tag, hn::Abs(x)) * splat(0.5F);
  return half + splat(0.25F) / half;
}

inline MapFunction find_map(ir::MapOp op) {
  constexpr int kMostAngle = 30'000;
  if (kLanes == 1 && arity(op) != 2) return nullptr;  // The C library does these better.
  switch (op) {
    case ir::MapOp::negate: return unary<negate>;
    case ir::MapOp::abs: return unary<abs>;
    case ir::MapOp::floor: return unary<floor>;
    case ir::MapOp::ceil: return unary<ceil>;
    case ir::MapOp::round: return unary<round>;
    case ir::MapOp::sqrt: return unary<sqrt>;
    case ir::MapOp::exp: return unary_abreast<exp>;
    case ir::MapOp::log: return unary<log>;
    case ir::MapOp::tanh: return unary_abreast<tanh<kAbreast>>;
    case ir::MapOp::expm1: return within<Tag, ir::MapOp::expm1, hn::Expm1, 80>;
    case ir::MapOp::sin: return within<Tag, ir::MapOp::sin, hn::Sin, kMostAngle>;
    case ir::MapOp::cos: return within<Tag, ir::MapOp::cos, hn::Cos, kMostAngle>;
    case ir::MapOp::tan: return within<Tag, ir::MapOp::tan, tangent, kMostAngle>;
    case ir::MapOp::cosh: return within<Tag, ir::MapOp::cosh, hyperbolic_cosine, 80>;
    case ir::MapOp::asin: return within<Tag, ir::MapOp::asin, hn::Asin, 1>;
    case ir::MapOp::acos: return within<Tag, ir::MapOp::acos, hn::Acos, 1>;
    case ir::MapOp::atan: return within<Tag, ir::MapOp::atan, hn::Atan, 1'000'000>;
    case ir::MapOp::sinh: return within<Tag, ir::MapOp::sinh, hn::Sinh, 80>;
    case ir::MapOp::asinh: return within<Tag, ir::MapOp::asinh, hn::Asinh, 1'000'000>;
    case ir::MapOp::atanh: return within<Tag, ir::MapOp::atanh, hn::Atanh, 1>;
    case ir::MapOp::log1p: return unary<log1p>;
    case ir::MapOp::erf: return unary_abreast<erf>;
    case ir::MapOp::sigmoid: return unary_abreast<sigmoid>;
    case ir::MapOp::gelu: return unary_abreast<gelu>;
    case ir::MapOp::gelu_tanh: return unary_abreast<gelu_tanh>;
    case ir::MapOp::add: return binary<Sum::of>;
    case ir::MapOp::subtract: return binary<difference>;
    case ir::MapOp::multiply: return binary<Multiple::of>;
    case ir::MapOp::divide: return binary<quotient>;
    case ir::MapOp::minimum: return binary<Minimum::of>;
    case ir::MapOp::maximum: return binary<Maximum::of>;
    case ir::MapOp::select: return select;
    default: return nullptr;
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Element-wise operations on arrays.
#pragma once

#include "cpu/simd/math.h"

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

inline MapFunction find_map(ir::MapOp op) {
  if (kLanes == 1 && arity(op) != 2) return nullptr;  // The C library does these better.
  switch (op) {
    case ir::MapOp::negate: return unary<negate>;
    case ir::MapOp::abs: return unary<abs>;
    case ir::MapOp::floor: return unary<floor>;
    case ir::MapOp::ceil: return unary<ceil>;
    case ir::MapOp::round: return unary<round>;
    case ir::MapOp::sqrt: return unary<sqrt>;
    case ir::MapOp::exp: return unary<exp>;
    case ir::MapOp::log: return unary<log>;
    case ir::MapOp::tanh: return unary<tanh>;
    case ir::MapOp::erf: return unary_abreast<erf>;
    case ir::MapOp::sigmoid: return unary<sigmoid>;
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

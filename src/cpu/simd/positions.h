// Making positions, dividing them, and finding those of a row's best elements.
#pragma once

#include <bit>
#include <cmath>

#include "cpu/simd/folds.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline void count_from(int64_t first, int64_t step, int64_t* target, int64_t count) {
  auto next = static_cast<uint64_t>(first);  // It may wrap once it has passed the last.
  for (int64_t i = 0; i < count; ++i, next += step) target[i] = static_cast<int64_t>(next);
}

/// No instruction set divides vectors of integers. But float64 gives the same quotient for those
/// of 31 bits, as sizes and positions mostly are.
template <class T, ir::MapOp Op>
HWY_FLATTEN void divide_integers(const void* const* arguments, void* result, int64_t count) {
  const auto* a = static_cast<const T*>(arguments[0]);
  const auto* b = static_cast<const T*>(arguments[1]);
  auto* y = static_cast<T*>(result);
  std::make_unsigned_t<T> bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= a[i] | b[i] | (b[i] == 0 ? -1 : 0);
  if (bits > INT32_MAX) {
    for (int64_t i = 0; i < count; ++i) y[i] = ir::map_scalar<T>(Op, a[i], b[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const auto dividend = static_cast<int32_t>(a[i]), divisor = static_cast<int32_t>(b[i]);
    const auto quotient = static_cast<int32_t>(static_cast<double>(dividend) / divisor);
    y[i] = Op == ir::MapOp::divide ? quotient : dividend - quotient * divisor;
  }
}

inline HWY_FLATTEN int64_t find_float(const float* x, int64_t count, float value, bool takes_last) {
  const int64_t step = takes_last ? -kLanes : kLanes;
  int64_t first = takes_last ? (count - 1) / kLanes * kLanes : 0;
  for (;; first += step) {
    const Vector v = load(x + first, count - first);
    const auto hits = hn::And(hn::Or(v == splat(value), hn::IsNaN(v)),
                              hn::FirstN(kTag, std::min(count - first, kLanes)));
    if (hn::AllFalse(kTag, hits)) continue;
    if (!takes_last) return first + hn::FindFirstTrue(kTag, hits);
    const Vector lanes = hn::IfThenElseZero(hits, hn::Iota(kTag, 0));
    return first + static_cast<int64_t>(hn::GetLane(hn::MaxOfLanes(kTag, lanes)));
  }
}

// Each round finds the least entry above the last one, with no branch.
inline HWY_FLATTEN void select_few(const float* x, int64_t count, bool descending,
                                   std::span<int64_t> positions) {
  std::array<uint64_t, kLongestFewSelected> entries;  // NOLINT(*-member-init)
  const uint32_t flip = descending ? ~uint32_t{0} : 0;
  for (int64_t i = 0; i < count; ++i)
    entries[i] = uint64_t{sort_key(x[i]) ^ flip} << 32 | static_cast<uint64_t>(i);
  uint64_t floor = 0;
  for (int64_t& position : positions) {
    uint64_t nearest = ~uint64_t{0};  // The entries below the floor wrap to beyond all others.
    for (int64_t i = 0; i < count; ++i) nearest = std::min(nearest, entries[i] - floor);
    position = static_cast<uint32_t>(floor + nearest);
    floor += nearest + 1;
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Reductions and norms.
#pragma once

#include <cmath>

#include "cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Reduces `term(first, lanes)` over the vectors of `count` elements.
template <class Op, class Term>
HWY_INLINE float fold(int64_t count, const Term& term) {
  constexpr int kPartials = 4;
  RegisterTile<1, kPartials> partial;
  partial.fill(Op::kIdentity);
  int64_t i = 0;
  for (; i + kPartials * kLanes <= count; i += kPartials * kLanes) {
    partial.for_each([&](Vector& v, int, int64_t c) { v = Op::of(v, term(i + c, kLanes)); });
  }
  const auto& sums = partial.sums[0];
  Vector total = Op::of(Op::of(sums[0], sums[1]), Op::of(sums[2], sums[3]));
  for (; i < count; i += kLanes) {
    const auto inside = hn::FirstN(kTag, std::min(count - i, kLanes));
    total = hn::IfThenElse(inside, Op::of(total, term(i, count - i)), total);
  }
  if constexpr (std::is_same_v<Op, Sum>) return hn::GetLane(hn::SumOfLanes(kTag, total));
  if (hn::AllFalse(kTag, hn::IsNaN(total))) {
    if constexpr (std::is_same_v<Op, Maximum>) return hn::GetLane(hn::MaxOfLanes(kTag, total));
  }
  std::array<float, kLanes> lanes{};
  store(total, lanes.data());
  for (int64_t lane = 1; lane < kLanes; ++lane) total = Op::of(total, splat(lanes[lane]));
  return hn::GetLane(total);
}

/// A sum in stretches, so that its error does not grow with its length.
template <class Term>
HWY_INLINE float long_sum(int64_t count, const Term& term) {
  constexpr int64_t kStretch = 256 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kStretch) {
    total += fold<Sum>(std::min(kStretch, count - first),
                       [&](int64_t i, int64_t lanes) { return term(first + i, lanes); });
  }
  return static_cast<float>(total);
}

inline HWY_FLATTEN float reduce(ir::ReduceOp op, const float* x, int64_t count) {
  const auto element = [x](int64_t i, int64_t lanes) { return load(x + i, lanes); };
  switch (op) {
    case ir::ReduceOp::sum: return long_sum(count, element);
    case ir::ReduceOp::product: return fold<Multiple>(count, element);
    case ir::ReduceOp::minimum: return fold<Minimum>(count, element);
    default: return fold<Maximum>(count, element);
  }
}

inline HWY_FLATTEN void normalize(const ir::Normalize& norm, const float* x, float* y,
                                  int64_t count) {
  const auto size = static_cast<float>(count);
  const bool exponential =
      norm.kind == ir::NormKind::softmax || norm.kind == ir::NormKind::log_softmax;
  float centre = 0;
  if (exponential) centre = reduce(ir::ReduceOp::maximum, x, count);
  if (norm.kind == ir::NormKind::standard) centre = reduce(ir::ReduceOp::sum, x, count) / size;
  const auto centred = [x, centre](int64_t i, int64_t lanes) {
    return load(x + i, lanes) - splat(centre);
  };
  // Memory would otherwise be idle during all passes but the first. The next row mostly follows.
  const auto write = [x, y, count](const auto& result) {
    for_each_vector(count, [&](int64_t i, int64_t lanes) {
      __builtin_prefetch(x + count + i);
      __builtin_prefetch(y + count + i);
      store(result(i, lanes), y + i, lanes);
    });
  };

  if (norm.kind == ir::NormKind::softmax) {
    map_abreast(x, y, count, [centre](const Vectors& x) {
      return decay(each([centre](Vector x) { return x - splat(centre); }, x));
    });
    const Vector scale = splat(1 / reduce(ir::ReduceOp::sum, y, count));
    write([&](int64_t i, int64_t lanes) { return load(y + i, lanes) * scale; });
  } else if (norm.kind == ir::NormKind::log_softmax) {
    // The largest element's 1 is left out of the sum, where it would swamp tiny terms.
    const float others = long_sum(count, [&](int64_t i, int64_t lanes) {
      const Vector below = centred(i, lanes);
      return hn::IfThenZeroElse(below == splat(0), decay(below));
    });
    const float ties = long_sum(count, [&](int64_t i, int64_t lanes) {
      return hn::IfThenElseZero(centred(i, lanes) == splat(0), splat(1));
    });
    const Vector shift = splat(std::log1p(ties - 1 + others));
    write([&](int64_t i, int64_t lanes) { return centred(i, lanes) - shift; });
  } else {
    const float squares = long_sum(count, [&](int64_t i, int64_t lanes) {
      const Vector deviation = centred(i, lanes);
      return deviation * deviation;
    });
    const Vector scale = splat(static_cast<float>(1 / std::sqrt(squares / size + norm.epsilon)));
    write([&](int64_t i, int64_t lanes) { return centred(i, lanes) * scale; });
  }
}

inline HWY_FLATTEN void dot_rows(Rows<const float> x, int64_t rows, const float* vector,
                                 int64_t count, float scale, float* y) {
  for (int64_t r = 0; r < rows; ++r) {
    y[r] = scale * fold<Sum>(count, [&](int64_t i, int64_t lanes) {
             return load(x[r] + i, lanes) * load(vector + i, lanes);
           });
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

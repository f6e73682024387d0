// Reductions of every type, along rows and across them.
#pragma once

#include "cpu/formula/computed_type.h"
#include "cpu/simd/math.h"
#include "cpu/simd/pack.h"
#include "ir/scalar_ops.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

using ir::ReduceOp;

// NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself, in a pack too.

/// Of two numbers or two packs.
template <ReduceOp Op, class V>
HWY_INLINE V combined(V a, V b) {
  if constexpr (Op == ReduceOp::sum) {
    return static_cast<V>(a + b);
  } else if constexpr (Op == ReduceOp::product && std::is_integral_v<V>) {
    return static_cast<V>(uint64_t{a} * b);  // A short type would be promoted to int.
  } else if constexpr (Op == ReduceOp::product) {
    return a * b;
  } else if constexpr (Op == ReduceOp::minimum) {
    const V lower = b < a ? b : a;
    return b != b ? b : lower;
  } else {
    const V higher = b > a ? b : a;
    return b != b ? b : higher;
  }
}

template <ReduceOp Op, class T, size_t Bytes>
HWY_INLINE T fold_lanes(Pack<T, Bytes> pack) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return combined<Op, T>(pack[0], pack[1]);
  } else {
    Pack<T, Bytes / 2> low, high;
    std::memcpy(&low, &pack, sizeof low);
    std::memcpy(&high, reinterpret_cast<const std::byte*>(&pack) + sizeof low, sizeof high);
    return fold_lanes<Op, T, Bytes / 2>(combined<Op>(low, high));
  }
}

template <ReduceOp Op, class T>
HWY_INLINE T fold_run(const T* x, int64_t count) {
  constexpr int64_t kStep = kPackLanes<T>;
  T total = ir::reduce_identity<T>(Op);
  int64_t i = 0;
  if (count >= kStep) {
    Pack<T> a = Pack<T>{} + total, b = a, c = a, d = a;
    for (; i + 4 * kStep <= count; i += 4 * kStep) {
      a = combined<Op>(a, load_pack(x + i));
      b = combined<Op>(b, load_pack(x + i + kStep));
      c = combined<Op>(c, load_pack(x + i + 2 * kStep));
      d = combined<Op>(d, load_pack(x + i + 3 * kStep));
    }
    for (; i + kStep <= count; i += kStep) a = combined<Op>(a, load_pack(x + i));
    total = fold_lanes<Op, T, kPackBytes>(combined<Op>(combined<Op>(a, b), combined<Op>(c, d)));
  }
  for (; i < count; ++i) total = combined<Op>(total, x[i]);
  return total;
}

template <ReduceOp Op, class T>
void fold_along(Rows<const void> source, int64_t rows, int64_t columns, void* totals) {
  constexpr int64_t kStretch = 256 * kPackLanes<T>;  // So that a sum's error does not grow.
  const auto x = rows_of<const T>(source);
  for (int64_t r = 0; r < rows; ++r) {
    Total<T>& total = static_cast<Total<T>*>(totals)[r];
    for (int64_t c = 0; c < columns; c += kStretch) {
      const T part = fold_run<Op>(x[r] + c, std::min(kStretch, columns - c));
      total = combined<Op, Total<T>>(total, part);
    }
  }
}

/// Calls `visit(first, end)` for pieces of a row, and meanwhile asks for the same columns of some
/// rows that come later. The processor does not foresee a walk down a strip.
template <class T, size_t Count, class Visit>
HWY_INLINE void for_pieces_ahead_of(const std::array<const T*, Count>& later, int64_t columns,
                                    const Visit& visit) {
  constexpr int64_t kLine = 64 / sizeof(T), kPiece = 4 * kLine;
  int64_t first = 0;
  for (; first + kPiece <= columns; first += kPiece) {
    for (const T* row : later) {
      HEADRACE_UNROLL
      for (int64_t c = 0; c < kPiece; c += kLine) __builtin_prefetch(row + first + c);
    }
    visit(first, first + kPiece);
  }
  visit(first, columns);
}

template <ReduceOp Op, class T>
HWY_FLATTEN void fold_across(Rows<const void> source, int64_t rows, int64_t columns, void* result) {
  const auto x = rows_of<const T>(source);
  auto* __restrict totals = static_cast<Total<T>*>(result);
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) {
    const T *x0 = x[r], *x1 = x[r + 1], *x2 = x[r + 2], *x3 = x[r + 3];
    const std::array later{x[r + 4], x[r + 5], x[r + 6], x[r + 7]};
    for_pieces_ahead_of(later, columns, [&](int64_t first, int64_t end) {
      for (int64_t c = first; c < end; ++c) {
        const T part = combined<Op>(combined<Op>(x0[c], x1[c]), combined<Op>(x2[c], x3[c]));
        totals[c] = combined<Op, Total<T>>(totals[c], part);
      }
    });
  }
  for (; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) totals[c] = combined<Op, Total<T>>(totals[c], x[r][c]);
  }
}

template <ReduceOp Op, class T>
HWY_FLATTEN void scan_across(Rows<const void> source, int64_t rows, int64_t columns, void* result,
                             Rows<void> target) {
  auto* __restrict totals = static_cast<Total<T>*>(result);
  for (int64_t r = 0; r < rows; ++r) {
    const T* x = rows_of<const T>(source)[r];
    T* y = rows_of<T>(target)[r];
    constexpr int64_t kRowsAhead = 4;
    const std::array<const T*, 2> later{x + kRowsAhead * source.stride,
                                        y + kRowsAhead * target.stride};
    for_pieces_ahead_of(later, columns, [&](int64_t first, int64_t end) {
      for (int64_t c = first; c < end; ++c) {
        totals[c] = combined<Op, Total<T>>(totals[c], x[c]);
        y[c] = static_cast<T>(totals[c]);
      }
    });
  }
}

template <ReduceOp Op, class T>
inline constexpr Folds kFolds{fold_along<Op, T>, fold_across<Op, T>, scan_across<Op, T>};

/// A boolean is reduced as the byte that holds it.
template <class T>
using Ordered = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// Unsigned arithmetic wraps as a signed type of its size is to.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<Ordered<T>>,
                                             std::type_identity<T>>::type;

inline Folds find_folds(ReduceOp op, DType dtype) {
  return with_computed_type(dtype, [op]<class T> {
    switch (op) {
      case ReduceOp::sum: return kFolds<ReduceOp::sum, Wrapping<T>>;
      case ReduceOp::product: return kFolds<ReduceOp::product, Wrapping<T>>;
      case ReduceOp::minimum: return kFolds<ReduceOp::minimum, Ordered<T>>;
      default: return kFolds<ReduceOp::maximum, Ordered<T>>;
    }
  });
}

// The extremes come first, and then the rows where they are. Neither loop has a branch.
template <ReduceOp Op, class T>
void extremes_across(Rows<const void> source, int64_t rows, int64_t columns, bool takes_last,
                     int64_t* positions) {
  constexpr int64_t kWidth = 256;
  std::array<T, kWidth> extremes;  // NOLINT(*-member-init)
  for (int64_t first = 0; first < columns; first += kWidth) {
    const auto x = rows_of<const T>(source).from(0, first);
    const int64_t width = std::min(kWidth, columns - first);
    int64_t* __restrict found = positions + first;
    std::copy_n(x[0], width, extremes.begin());
    for (int64_t r = 1; r < rows; ++r) {
      for (int64_t c = 0; c < width; ++c) extremes[c] = combined<Op>(extremes[c], x[r][c]);
    }
    for (int64_t turn = 0; turn < rows; ++turn) {
      const int64_t r = takes_last ? turn : rows - 1 - turn;
      const T* row = x[r];
      for (int64_t c = 0; c < width; ++c)
        found[c] = ((row[c] == extremes[c]) | (row[c] != row[c])) ? r : found[c];
    }
  }
}

// NOLINTEND(misc-redundant-expression)

inline FindExtremes find_extremes(ReduceOp op, DType dtype) {
  return with_computed_type(dtype, [op]<class T>() -> FindExtremes {
    if (op == ReduceOp::minimum) return extremes_across<ReduceOp::minimum, Ordered<T>>;
    return extremes_across<ReduceOp::maximum, Ordered<T>>;
  });
}

/// One vector of columns, of which the first `lanes` exist.
struct ColumnVector {
  Rows<float> x;
  int64_t rows;
  int64_t lanes;

  template <class Op, class Term>
  HWY_INLINE Vector fold(const Term& term) const {
    Vector total = splat(Op::kIdentity);
    for (int64_t r = 0; r < rows; ++r) total = Op::of(total, term(load(x[r], lanes)));
    return total;
  }

  template <class Function>
  HWY_INLINE void replace(const Function& function) const {
    for (int64_t r = 0; r < rows; ++r) store(function(load(x[r], lanes)), x[r], lanes);
  }
};

inline HWY_FLATTEN void normalize_across(const ir::Normalize& norm, Rows<float> x, int64_t rows,
                                         int64_t columns) {
  const auto itself = [](Vector v) { return v; };
  const Vector size = splat(static_cast<float>(rows)), zero = splat(0), one = splat(1);
  for_each_vector(columns, [&](int64_t first, int64_t lanes) {
    const ColumnVector column{x.from(0, first), rows, lanes};
    if (norm.kind == ir::NormKind::softmax) {
      const Vector highest = column.fold<Maximum>(itself);
      column.replace([&](Vector v) { return decay(v - highest); });
      const Vector scale = one / column.fold<Sum>(itself);
      column.replace([&](Vector v) { return v * scale; });
    } else if (norm.kind == ir::NormKind::log_softmax) {
      // The largest element's 1 is left out of the sum, where it would swamp tiny terms.
      const Vector highest = column.fold<Maximum>(itself);
      column.replace([&](Vector v) { return v - highest; });
      const Vector others =
          column.fold<Sum>([&](Vector v) { return hn::IfThenZeroElse(v == zero, decay(v)); });
      const Vector ties =
          column.fold<Sum>([&](Vector v) { return hn::IfThenElseZero(v == zero, one); });
      const Vector shift = log1p(ties - one + others);
      column.replace([&](Vector v) { return v - shift; });
    } else {
      const Vector mean = norm.kind == ir::NormKind::rms ? zero : column.fold<Sum>(itself) / size;
      const Vector squares = column.fold<Sum>([&](Vector v) { return (v - mean) * (v - mean); });
      const Vector scale = one / hn::Sqrt(squares / size + splat(static_cast<float>(norm.epsilon)));
      column.replace([&](Vector v) { return (v - mean) * scale; });
    }
  });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

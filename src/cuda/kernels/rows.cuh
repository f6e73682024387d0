// Reductions and normalisations: a team of threads for each row.
#pragma once

#include "map.cuh"

/// Combines one value from each of `kTeam` threads, and gives all of them the result. A team is
/// part of a warp, or several; all the teams of a block must then come here together.
template <int kTeam, class T, class Combine>
__forceinline__ T combine_in_team(T value, Combine combine) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < kTeam && distance < 32; distance *= 2) {
    value = combine(value, shuffle(value, lane ^ distance));
  }
  if constexpr (kTeam > 32) {
    constexpr int kWarps = kTeam / 32;
    __shared__ T partial[32];
    __syncthreads();
    if (lane == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = combine_in_team<kWarps>(partial[threadIdx.x / kTeam * kWarps + lane % kWarps], combine);
  }
  return value;
}

/// Combines a long series in batches, so that a float sum does not lose its small terms.
template <class T, class Combine>
class Series {
 public:
  __forceinline__ Series(T identity, Combine combine)
      : combine_(combine), identity_(identity), batch_(identity), total_(identity) {}

  __forceinline__ void add(T term) {
    batch_ = combine_(batch_, term);
    ++count_;
    if (count_ % kBatchTerms != 0) return;
    total_ = combine_(total_, batch_);
    batch_ = identity_;
  }
  __forceinline__ T total() const {
    return count_ < kBatchTerms ? batch_ : combine_(total_, batch_);
  }

 private:
  static constexpr int kBatchTerms = 128;

  Combine combine_;
  T identity_, batch_, total_;
  Index count_ = 0;
};

/// One thread's share of a row. With `kHeld` vectors it stays in registers; with none, the
/// prologue is computed again for each pass.
template <int kTeam, int kHeld, class Prologue>
class RowShare {
 public:
  static constexpr int kWidth = Prologue::kWidth;
  using Vector = Vec<typename Prologue::Result, kWidth>;

  __forceinline__ RowShare(Prologue prologue, Index row, Index columns)
      : prologue_(prologue), row_(row), columns_(columns) {
    if constexpr (kHeld > 0) {
      typename Prologue::Fetched fetched[kHeld];
      each_held([&](int i, Index column) { fetched[i] = prologue.fetch(row, column); });
      each_held([&](int i, Index) { held_[i] = prologue.compute(fetched[i], NoResult{}); });
    }
  }

  /// Calls `visit(i, column)` for each vector held.
  template <class Visit>
  __forceinline__ void each_held(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const Index column = (threadIdx.x % kTeam + i * kTeam) * kWidth;
      if (column < columns_) visit(i, column);
    }
  }

  /// Calls `visit(i, column, vector)`, where `i` is 0 unless the vectors are held.
  template <class Visit>
  __forceinline__ void each_vector(Visit visit) const {
    if constexpr (kHeld > 0) {
      each_held([&](int i, Index column) { visit(i, column, held_[i]); });
    } else {
#pragma unroll 4
      for (Index column = threadIdx.x % kTeam * kWidth; column < columns_;
           column += kTeam * kWidth) {
        visit(0, column, prologue_.compute(prologue_.fetch(row_, column), NoResult{}));
      }
    }
  }

  /// `term` of each element, combined over the whole row.
  template <class T, class Term, class Combine>
  __forceinline__ T reduce(T identity, Term term, Combine combine) const {
    Series series(identity, combine);
    T held_total = identity;
    each_vector([&](int, Index, const Vector& x) {
      T part = term(x[0]);
#pragma unroll
      for (int lane = 1; lane < kWidth; ++lane) part = combine(part, term(x[lane]));
      if constexpr (kHeld > 0) {
        held_total = combine(held_total, part);
      } else {
        series.add(part);
      }
    });
    return combine_in_team<kTeam>(kHeld > 0 ? held_total : series.total(), combine);
  }

 private:
  Prologue prologue_;
  Index row_;
  Index columns_;
  Vector held_[kHeld > 0 ? kHeld : 1];
};

template <int kTeam>
__forceinline__ Index row_of_team() {
  return Index(blockIdx.x) * (blockDim.x / kTeam) + threadIdx.x / kTeam;
}

enum class NormKind { softmax, log_softmax, layer_norm, rms_norm };

/// The statistics of one row, which its whole team computes.
template <class Problem>
class RowNorm {
 public:
  using T = Wide<typename Problem::T>;

  template <class Share>
  __forceinline__ RowNorm(Problem problem, const Share& share) {
    const auto sum = [&](auto term) {
      return share.reduce(T(0), term, [](T a, T b) { return a + b; });
    };
    const auto itself = [](T x) { return x; };
    if constexpr (kKind == NormKind::softmax || kKind == NormKind::log_softmax) {
      centre_ = share.reduce(T(-infinity()), itself, [](T a, T b) { return op::maximum(a, b); });
      if constexpr (kKind == NormKind::softmax) {
        factor_ = 1 / sum([&](T x) { return op::exp(x - centre_); });
      } else {
        // The row maximum's own term of 1 is kept apart, or it would swallow a result near zero.
        const T others = sum([&](T x) { return x - centre_ == 0 ? T(0) : op::exp(x - centre_); });
        factor_ = op::log1p(sum([&](T x) { return T(x - centre_ == 0); }) - 1 + others);
      }
    } else {
      const T share_of_one = T(1) / problem.columns();
      if constexpr (kKind == NormKind::layer_norm) centre_ = sum(itself) / problem.columns();
      const T variance = sum([&](T x) { return (x - centre_) * (x - centre_); }) * share_of_one;
      factor_ = rsqrt(variance + T(problem.epsilon()));
    }
  }

  template <int kWidth>
  __forceinline__ Vec<T, kWidth> of(const Vec<T, kWidth>& x) const {
    return each_lane<kWidth>([&](int i) -> T {
      if constexpr (kKind == NormKind::softmax) return op::exp(x[i] - centre_) * factor_;
      if constexpr (kKind == NormKind::log_softmax) return x[i] - centre_ - factor_;
      if constexpr (kKind >= NormKind::layer_norm) return (x[i] - centre_) * factor_;
    });
  }

 private:
  static constexpr NormKind kKind = Problem::kKind;

  T centre_ = 0, factor_ = 0;
};

template <class Problem, class Prologue, class Epilogue>
__forceinline__ void normalize(Problem problem, Prologue prologue, Epilogue epilogue) {
  constexpr int kHeld = Problem::kHeld;
  wait_for_previous_kernel();
  const Index row = row_of_team<Problem::kTeam>();
  // A team beyond the last row stays for the shuffles, with nothing to read or write.
  const RowShare<Problem::kTeam, kHeld, Prologue> share(
      prologue, row, row < problem.rows() ? problem.columns() : 0);
  constexpr int kSpareRegisterBytes = 256;
  constexpr bool kFetchesEarly =
      kHeld > 0 && kHeld * sizeof(typename Epilogue::Fetched) <= kSpareRegisterBytes;
  typename Epilogue::Fetched fetched[kFetchesEarly ? kHeld : 1];
  if constexpr (kFetchesEarly) {
    share.each_held([&](int i, Index column) { fetched[i] = epilogue.fetch(row, column); });
  }

  const RowNorm<Problem> norm(problem, share);
  share.each_vector([&](int i, Index column, const auto& x) {
    epilogue.write(kFetchesEarly ? fetched[i] : epilogue.fetch(row, column), norm.of(x));
  });
}

/// For rows whose elements lie side by side.
template <class Problem, class Prologue, class Epilogue>
__forceinline__ void reduce_along(Problem problem, Prologue prologue, Epilogue epilogue) {
  using T = Wide<typename Problem::T>;
  wait_for_previous_kernel();
  const Index row = row_of_team<Problem::kTeam>();
  const bool exists = row < problem.rows();
  const RowShare<Problem::kTeam, 0, Prologue> share(prologue, row, exists ? problem.columns() : 0);
  const T total = share.reduce(
      problem.identity(), [](T x) { return x; }, [](T a, T b) { return Problem::combine(a, b); });
  if (exists && threadIdx.x % Problem::kTeam == 0) {
    epilogue.write(epilogue.fetch(row, 0), Vec<T, 1>{total});
  }
}

/// For a few long rows, a block reduces each of `kTeam` interleaved parts of a row...
template <class Problem, class Prologue>
__forceinline__ void reduce_parts(Problem problem, Prologue prologue) {
  using T = Wide<typename Problem::T>;
  constexpr int kTeam = Problem::kTeam, kWidth = Prologue::kWidth;
  const auto combine = [](T a, T b) { return Problem::combine(a, b); };
  wait_for_previous_kernel();
  Index row = blockIdx.x;
  const Index first = (peel(row, kTeam) * kTeam + threadIdx.x) * kWidth;
  Series series(problem.identity(), combine);
#pragma unroll 4
  for (Index column = first; column < problem.columns(); column += kTeam * kTeam * kWidth) {
    const auto x = prologue.compute(prologue.fetch(row, column), NoResult{});
    T part = x[0];
#pragma unroll
    for (int lane = 1; lane < kWidth; ++lane) part = combine(part, x[lane]);
    series.add(part);
  }
  const T total = combine_in_team<kTeam>(series.total(), combine);
  if (threadIdx.x == 0) problem.parts()[blockIdx.x] = total;
}

/// ...and then a block for each row combines those, always in one order.
template <class Problem, class Epilogue>
__forceinline__ void combine_parts(Problem problem, Epilogue epilogue) {
  using T = Wide<typename Problem::T>;
  wait_for_previous_kernel();
  const T total = combine_in_team<Problem::kTeam>(problem.parts()[thread_in_grid()],
                                                  [](T a, T b) { return Problem::combine(a, b); });
  if (threadIdx.x == 0) epilogue.write(epilogue.fetch(blockIdx.x, 0), Vec<T, 1>{total});
}

/// For rows that lie side by side: a lane for each vector of them, and the columns shared among the
/// warps of `kParts` blocks. The prologue is transposed: its columns are one band of the rows.
/// Calls `finish(row, part, total)`.
template <int kWarps, int kParts, class Problem, class Prologue, class Finish>
__forceinline__ void reduce_by_lanes(Problem problem, Prologue prologue, Finish finish) {
  using T = Wide<typename Problem::T>;
  constexpr int kWidth = Prologue::kWidth;
  static_assert(kWidth <= kWarps);
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = blockIdx.x % kParts;
  const Index row = (Index(blockIdx.x / kParts) * 32 + lane) * kWidth;
  const bool exists = row < problem.rows();
  Index band = row;
  const Index place = peel(band, problem.band_rows());
  const auto combine = [](const Vec<T, kWidth>& a, const Vec<T, kWidth>& b) {
    return each_lane<kWidth>([&](int i) -> T { return Problem::combine(a[i], b[i]); });
  };
  Series series(each_lane<kWidth>([&](int) -> T { return problem.identity(); }), combine);
#pragma unroll(kWidth > 4 ? 4 : 8)
  for (Index column = part * kWarps + warp; exists && column < problem.columns();
       column += kWarps * kParts) {
    series.add(
        prologue.compute(prologue.fetch(band * problem.columns() + column, place), NoResult{}));
  }
  const auto totals = series.total();
  __shared__ T partial[kWidth][kWarps][32];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) partial[i][warp][lane] = totals[i];
  __syncthreads();
  if (warp >= kWidth || !exists) return;
  T total = partial[warp][0][lane];
  for (int other = 1; other < kWarps; ++other)
    total = Problem::combine(total, partial[warp][other][lane]);
  finish(row + warp, part, total);
}

template <class Problem, class Prologue, class Epilogue>
__forceinline__ void reduce_across(Problem problem, Prologue prologue, Epilogue epilogue) {
  reduce_by_lanes<Problem::kTeam, 1>(problem, prologue, [&](Index row, int, auto total) {
    epilogue.write(epilogue.fetch(row, 0), Vec<decltype(total), 1>{total});
  });
}

/// As `reduce_parts`, for rows that lie side by side.
template <class Problem, class Prologue>
__forceinline__ void reduce_parts_across(Problem problem, Prologue prologue) {
  reduce_by_lanes<8, Problem::kTeam>(problem, prologue, [&](Index row, int part, auto total) {
    problem.parts()[row * Problem::kTeam + part] = total;
  });
}

// What the attention kernels share. `ir::Attention` says what they compute.
#pragma once

#include "prelude.cuh"

/// How a bias or a fill varies.
enum class TermKind { none, by_key, full };
enum class ZeroRows { none, undefined, masked };

/// The queries and keys of one sequence: a whole entry of the batch, or a stretch of the only one.
struct AttendedSequence {
  Index batch, start, queries, keys;

  /// Reads what an earlier kernel may have written.
  template <class Problem>
  static __forceinline__ AttendedSequence at(const Problem& problem, Index index) {
    if constexpr (Problem::kPacked) {
      const Index start = problem.starts()[index], length = problem.starts()[index + 1] - start;
      return {0, start, length, length};
    } else {
      return {index, 0, problem.queries(), problem.keys()};
    }
  }

  template <class Source>
  __forceinline__ auto line(const Source& source, Index head, Index index) const {
    return source.data() + batch * source.batch_stride() +
           head / Source::kGqaGroup * source.head_stride() + (start + index) * source.line_stride();
  }

  template <class Term>
  __forceinline__ f32 term(const Term& source, Index head, Index query, Index key) const {
    return widen(line(source, head, query)[(start + key) * source.key_stride()]);
  }

  template <class Problem>
  __forceinline__ auto output(const Problem& problem, Index head, Index query) const {
    const Index row = batch * problem.queries() + start + query;
    return problem.output() + (row * problem.heads() + head) * Problem::kValueHeadSize;
  }
};

/// The fill that leaves a score as it is.
__forceinline__ f32 no_fill() { return bit_cast<f32>(0x7fc00000); }

__forceinline__ f32 filled(f32 score, f32 fill) { return fill != fill ? score : fill; }

/// The logit of a key that the causal mask hides.
template <class Problem>
__forceinline__ f32 hidden_logit(const Problem& problem, f32 score) {
  return Problem::kAddsCausalFill ? score + problem.causal_fill() : problem.causal_fill();
}

/// What the row maximum weighs before the division. Values are summed first, so all the weights
/// together must stay under 1. As a power of two it changes no rounding. Float16 cannot overflow.
template <class T>
__forceinline__ f32 unit_weight(Index keys) {
  constexpr int kExponentBias = 127, kMantissaBits = 23;
  if constexpr (kSame<T, f16>) return 1;
  return bit_cast<f32>((kExponentBias - (64 - __clzll(keys))) << kMantissaBits);
}

/// Whether all of a row's weights are zero. `total` is its sum of exponentials, and `is_open` says
/// whether any of its bias is not minus infinity.
template <class Problem>
__forceinline__ bool weighs_nothing(const Problem& problem, f32 total, bool is_open) {
  if (problem.keys() == 0) return true;
  if constexpr (Problem::kZeroRows == ZeroRows::undefined) return !(total > 0);
  return Problem::kZeroRows == ZeroRows::masked && !is_open;
}

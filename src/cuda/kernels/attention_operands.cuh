// What the attention kernels share.
#pragma once

#include "prelude.cuh"

enum class BiasKind { none, by_key, full };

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

  template <class Bias>
  __forceinline__ f32 bias(const Bias& source, Index head, Index query, Index key) const {
    return widen(line(source, head, query)[(start + key) * source.key_stride()]);
  }

  template <class Problem>
  __forceinline__ auto output(const Problem& problem, Index head, Index query) const {
    const Index row = batch * problem.queries() + start + query;
    return problem.output() + (row * problem.heads() + head) * Problem::kValueHeadSize;
  }
};

/// `total` is the row's sum of exponentials.
template <class Problem>
__forceinline__ bool gives_zeros(const Problem& problem, f32 total) {
  return (Problem::kZeroUndefinedRows && !(total > 0)) || problem.keys() == 0;
}

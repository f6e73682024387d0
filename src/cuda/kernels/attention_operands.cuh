// What the attention kernels share.
#pragma once

#include "prelude.cuh"

enum class BiasKind { none, by_key, full };

template <class Source>
__forceinline__ auto line_of(const Source& source, Index batch, Index head, Index line) {
  return source.data() + batch * source.batch_stride() +
         head / Source::kSharers * source.head_stride() + line * source.line_stride();
}

template <class Problem>
__forceinline__ auto output_of(const Problem& problem, Index batch, Index head, Index query) {
  return problem.output() +
         ((batch * problem.queries() + query) * problem.heads() + head) * Problem::kValueDepth;
}

/// `total` is the row's sum of exponentials.
template <class Problem>
__forceinline__ bool gives_zeros(const Problem& problem, f32 total) {
  return (Problem::kZeroUndefinedRows && !(total > 0)) || problem.keys() == 0;
}

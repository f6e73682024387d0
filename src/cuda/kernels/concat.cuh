#pragma once

#include "prelude.cuh"

/// Copies the vectors of the block numbered `block` if it is one of this part's; otherwise counts
/// the part's blocks off. A thread has `kEach` vectors in flight, so that narrow ones keep memory
/// busy.
template <class Part>
__forceinline__ bool copy_part(Part part, Index& block) {
  using T = typename Part::T;
  constexpr int kEach = Part::kEach, kThreads = Part::kThreads;
  const Index blocks = ceil_div(part.vectors(), kEach * kThreads);
  if (block >= blocks) {
    block -= blocks;
    return false;
  }
  const Index first = block * (kEach * kThreads) + threadIdx.x, left = part.vectors() - first;
  const auto vectors = each_lane<kEach>([&](int i) {
    if (i * kThreads >= left) return Packed<T, Part::kWidth>{};
    const auto* source = part.source() + part.source_offset(first + i * kThreads);
    if constexpr (Part::kLoadsVectors) {
      return load_as<T, Part::kWidth>(source);
    } else {
      const auto element = [&](int k) { return converted<T>(source[k * part.column_stride()]); };
      return bit_cast<Packed<T, Part::kWidth>>(each_lane<Part::kWidth>(element));
    }
  });
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * kThreads < left)
      store(part.target() + part.target_offset(first + i * kThreads), vectors[i]);
  }
  return true;
}

template <class... Parts>
__forceinline__ void concat(Parts... parts) {
  wait_for_previous_kernel();
  Index block = blockIdx.x;
  (copy_part(parts, block) || ...);
}

/// For rows so short that a part is only a few bytes of one: a thread puts a whole row together.
template <class Problem, class... Parts>
__forceinline__ void interleave(Problem problem, Parts... parts) {
  wait_for_previous_kernel();
  const Index row = thread_in_grid();
  if (row >= problem.rows()) return;
  Vec<typename Problem::T, Problem::kColumns> elements;
  int column = 0;
  const auto append = [&](auto part) {
#pragma unroll
    for (int i = 0; i < part.kColumns; ++i) {
      elements[column++] = converted<typename Problem::T>(
          part.source()[part.source_offset(row) + i * part.column_stride()]);
    }
  };
  (append(parts), ...);
  store(problem.target() + row * Problem::kColumns,
        bit_cast<Packed<typename Problem::T, Problem::kColumns>>(elements));
}

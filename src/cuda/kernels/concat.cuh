#pragma once

#include "prelude.cuh"

/// Copies the vector numbered `index` if it is in this part; otherwise counts the part off.
template <class Part>
__forceinline__ bool copy_part(Part part, Index& index) {
  if (index >= part.vectors()) {
    index -= part.vectors();
    return false;
  }
  using T = typename Part::T;
  const auto* source = part.source() + part.source_offset(index);
  T* target = part.target() + part.target_offset(index);
  if constexpr (Part::kLoadsVectors) {
    store(target, load_as<T, Part::kWidth>(source));
  } else {
    const auto element = [&](int i) { return converted<T>(source[i * part.column_stride()]); };
    store(target, bit_cast<Packed<T, Part::kWidth>>(each_lane<Part::kWidth>(element)));
  }
  return true;
}

template <class... Parts>
__forceinline__ void concat(Parts... parts) {
  wait_for_previous_kernel();
  Index index = thread_in_grid();
  (copy_part(parts, index) || ...);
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

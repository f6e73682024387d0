#pragma once

#include "prelude.cuh"

/// Copies the vector numbered `index` if it is in this part; otherwise counts the part off.
template <class Part>
__forceinline__ bool copy_part(Part part, Index& index) {
  if (index >= part.vectors()) {
    index -= part.vectors();
    return false;
  }
  store(part.target() + part.target_offset(index),
        load<Part::kWidth>(part.source() + part.source_offset(index)));
  return true;
}

template <class... Parts>
__forceinline__ void concat(Parts... parts) {
  wait_for_previous_kernel();
  Index index = thread_in_grid();
  (copy_part(parts, index) || ...);
}

#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "base/memory.h"
#include "cpu/blocks.h"
#include "cpu/frame.h"

namespace headrace::cpu {

/// A dense tensor as `[outer, length, inner]`, where `length` is the size of one axis.
struct Lines {
  int64_t outer;
  int64_t length;
  int64_t inner;

  Lines(std::span<const int64_t> shape, int axis)
      : outer(count_elements(shape.first(axis))),
        length(shape[axis]),
        inner(count_elements(shape.subspan(axis + 1))) {}

  /// Tasks over `[outer, inner]`, each of which takes its lines whole.
  TaskGrid tasks() const {
    constexpr int64_t kFewestSideBySide = 256, kAlignment = 16;
    const int64_t lines = kElementsPerTask / std::max<int64_t>(length, 1);
    return {split_rows(outer, length * inner),
            Split::at_most(std::max(lines, kFewestSideBySide), inner, kAlignment)};
  }
};

/// `count` adjacent elements in their computed type `T`: as they lie, or widened into `room`.
template <class T>
const T* computed_run(const Matrix& source, int64_t count, ScratchBuffer& room) {
  if (!is_half(source.dtype)) return reinterpret_cast<const T*>(source.data);
  T* wide = room.get<T>(count);
  load_block(source, wide, 0, 1, count);
  return wide;
}

}  // namespace headrace::cpu

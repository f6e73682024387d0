#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace headrace {

/// Row-major strides, in elements.
template <class Size>
std::vector<Size> dense_strides(const std::vector<Size>& shape) {
  std::vector<Size> strides(shape.size());
  Size stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    if (axis > 0) stride = stride * shape[axis];
  }
  return strides;
}

/// Steps `index` to the next position in row-major order; false once it has passed the last.
inline bool next_position(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// Copies between two strided host arrays of one shape. Strides count elements.
void copy_strided(std::span<const int64_t> shape, size_t element_size, const void* source,
                  std::span<const int64_t> source_strides, void* target,
                  std::span<const int64_t> target_strides);

}  // namespace headrace

#include "cpu/blocks.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/dtype.h"
#include "base/memory.h"

namespace headrace::cpu {
namespace {

template <class T>
void copy_elements(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                   int64_t columns) {
  const int64_t step = source.column_stride;
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = reinterpret_cast<const T*>(source.data) + r * source.row_stride;
    T* to = static_cast<T*>(target) + r * target_stride;
    if (step == 1) {
      std::memcpy(to, from, columns * sizeof(T));
    } else if (step == 0) {
      std::fill_n(to, columns, *from);
    } else {
      for (int64_t c = 0; c < columns; ++c) to[c] = from[c * step];
    }
  }
}

}  // namespace

Split Split::at_most(int64_t longest, int64_t size, int64_t unit) {
  const int64_t parts = ceil_div(ceil_div(size, unit), std::max<int64_t>(longest / unit, 1));
  return {size, unit, std::max<int64_t>(parts, 1)};
}

Split split_rows(int64_t rows, int64_t columns) {
  return Split::at_most(kElementsPerTask / std::max<int64_t>(columns, 1), rows);
}

int64_t count_rows(std::span<const int64_t> shape) {
  return count_elements(shape.first(shape.size() - 1));
}

void copy_block(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                int64_t columns) {
  if (columns == 0) return;
  const size_t size = size_of(source.dtype);
  const Rows<float> words{static_cast<float*>(target), target_stride};
  if (size == 4 && source.column_stride == 1) {
    simd::routines().copy({source.floats(), source.row_stride}, words, rows, columns);
  } else if (size == 4 && source.row_stride == 1 && source.column_stride != 0) {
    simd::routines().transpose({source.floats(), source.column_stride}, words, rows, columns);
  } else {
    constexpr std::array kByLogSize{copy_elements<uint8_t>, copy_elements<uint16_t>,
                                    copy_elements<uint32_t>, copy_elements<uint64_t>};
    kByLogSize[std::countr_zero(size)](source, target, target_stride, rows, columns);
  }
}

void load_block(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                int64_t columns) {
  if (!is_half(source.dtype)) {
    copy_block(source, target, target_stride, rows, columns);
    return;
  }
  const auto widen = simd::routines().widen;
  std::array<uint16_t, 256> gathered;  // NOLINT(*-member-init)
  for (int64_t r = 0; r < rows; ++r) {
    float* to = static_cast<float*>(target) + r * target_stride;
    if (source.column_stride == 1) {
      widen(source.dtype, source.from(r, 0).data, to, columns);
      continue;
    }
    for (int64_t c = 0; c < columns; c += std::ssize(gathered)) {
      const int64_t count = std::min(columns - c, std::ssize(gathered));
      copy_elements<uint16_t>(source.from(r, c), gathered.data(), 0, 1, count);
      widen(source.dtype, gathered.data(), to + c, count);
    }
  }
}

void store_block(const Matrix& source, DType dtype, void* target, int64_t target_stride,
                 int64_t rows, int64_t columns) {
  if (source.dtype == dtype) {
    copy_block(source, target, target_stride, rows, columns);
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    simd::routines().narrow(dtype, source.floats() + r * source.row_stride,
                            static_cast<uint16_t*>(target) + r * target_stride, columns);
  }
}

}  // namespace headrace::cpu

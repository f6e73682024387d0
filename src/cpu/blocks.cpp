#include "cpu/blocks.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/dtype.h"
#include "base/memory.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

template <class T>
void copy_singly(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                 int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) {
    const T* from = reinterpret_cast<const T*>(source.data) + c * source.column_stride;
    T* to = static_cast<T*>(target) + c;
    for (int64_t r = 0; r < rows; ++r) to[r * target_stride] = from[r * source.row_stride];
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
  constexpr int64_t kFewestColumnsForCalls = 8, kFewestForMemcpy = 512, kWordBytes = sizeof(float);
  if (columns == 0) return;
  const int64_t size = bytes_of(source.dtype);
  const auto row_of_source = [&](int64_t r) { return source.data + r * source.row_stride * size; };
  const auto row_of_target = [&](int64_t r) {
    return static_cast<std::byte*>(target) + r * target_stride * size;
  };
  const auto starts = reinterpret_cast<intptr_t>(source.data) | reinterpret_cast<intptr_t>(target);
  const bool has_whole_words =
      (starts | (columns | source.row_stride | target_stride) * size) % kWordBytes == 0;
  if (source.row_stride == 0 && target_stride == columns && rows > kFewestColumnsForCalls &&
      columns < kFewestColumnsForCalls) {
    copy_block(source, target, 0, 1, columns);
    for (int64_t done = 1; done < rows; done *= 2)
      std::memcpy(row_of_target(done), target, std::min(done, rows - done) * columns * size);
  } else if (source.column_stride == 1 && has_whole_words &&
             (size >= kWordBytes || columns < kFewestForMemcpy)) {
    const auto words = [size](int64_t elements) { return elements * size / kWordBytes; };
    simd::routines().copy({source.floats(), words(source.row_stride)},
                          {static_cast<float*>(target), words(target_stride)}, rows,
                          words(columns));
  } else if (rows > 1 && source.row_stride == 1 && std::abs(source.column_stride) > 1) {
    simd::array_routines().transpose(size, {source.data, source.column_stride},
                                     {target, target_stride}, rows, columns);
  } else if (columns < kFewestColumnsForCalls) {
    constexpr std::array kByLogSize{copy_singly<uint8_t>, copy_singly<uint16_t>,
                                    copy_singly<uint32_t>, copy_singly<uint64_t>};
    kByLogSize[std::countr_zero(static_cast<uint64_t>(size))](source, target, target_stride, rows,
                                                              columns);
  } else if (source.column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r)
      std::memcpy(row_of_target(r), row_of_source(r), columns * size);
  } else {
    const auto subsample = simd::array_routines().subsample;
    for (int64_t r = 0; r < rows; ++r)
      subsample(size, row_of_source(r), source.column_stride, row_of_target(r), columns);
  }
}

void load_block(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                int64_t columns) {
  if (!is_half(source.dtype)) return copy_block(source, target, target_stride, rows, columns);
  if (columns == 0) return;
  const auto widen = [&](Rows<const uint16_t> halves, const MatrixBlock& block) {
    const auto to =
        Rows<float>{static_cast<float*>(target), target_stride}.from(block.row, block.column);
    const bool is_one_run = halves.stride == block.columns && to.stride == block.columns;
    for (int64_t r = 0; r < (is_one_run ? 1 : block.rows); ++r)
      simd::routines().widen(source.dtype, halves[r], to[r],
                             block.columns * (is_one_run ? block.rows : 1));
  };
  if (source.column_stride == 1) {
    return widen({reinterpret_cast<const uint16_t*>(source.data), source.row_stride},
                 {0, rows, 0, columns});
  }
  constexpr int64_t kGathered = 2048, kWidest = 256;
  std::array<uint16_t, kGathered> gathered;  // NOLINT(*-member-init)
  for (int64_t c = 0; c < columns; c += kWidest) {
    const int64_t width = std::min(columns - c, kWidest);
    for (int64_t r = 0; r < rows; r += kGathered / width) {
      const int64_t height = std::min(rows - r, kGathered / width);
      copy_block(source.from(r, c), gathered.data(), width, height, width);
      widen({gathered.data(), width}, {r, height, c, width});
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

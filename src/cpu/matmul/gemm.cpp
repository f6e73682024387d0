#include "cpu/matmul/gemm.h"

#include <algorithm>
#include <utility>

namespace headrace::cpu {
namespace {

using simd::kTileRows;

// A block of the left matrix and one of sums stay in the second-level cache.
constexpr int64_t kMostRows = 72;
constexpr int64_t kMostColumns = 384;
/// A tall GEMM takes whole rows, which follow one another in memory.
constexpr int64_t kMostWholeColumns = 1024;
/// A right matrix that is not packed is copied or decoded again for each block of rows.
constexpr int64_t kMostRowsByCopy = 288;

// Long blocks of K spare passes over the sums, but a block that is copied must stay in cache.
constexpr int64_t kMostCopiedK = 256;
constexpr int64_t kMostK = 1024;

/// Multiplications that outweigh the cost of handing them to another thread.
constexpr int64_t kLeastTaskMultiplications = 1 << 17;
/// With more tasks than this for each thread, an uneven share no longer matters.
constexpr int64_t kMostTasksPerThread = 8;
/// What it costs a GEMV to fetch a weight, in multiplications.
constexpr int64_t kGemvWeightCost = 4;

/// A strided left matrix is worth a dense copy if more panels than this read it.
constexpr int64_t kMostPanelsWithoutCopy = 4;
/// A dense right matrix is worth packing if more rows than this read it.
constexpr int64_t kMostRowsWithoutPacking = 2 * kTileRows;

/// Whether the rows, and not the weights, are what a GEMM must stream from memory.
bool is_tall(const GemmShape& shape) {
  constexpr int64_t kLeastRows = 512;
  // The weights must stay in the second-level cache, which is larger on cores with AVX-512.
  constexpr int64_t kMostWeights = 1 << 15;
  const bool has_avx512 = simd::routines().lanes > 8;
  const int64_t most_weights = has_avx512 ? 2 * kMostWeights : kMostWeights;
  return shape.rows >= kLeastRows && shape.columns <= kMostWholeColumns &&
         shape.k_size * shape.columns <= most_weights;
}

}  // namespace

void spread(TaskGrid& tiling, int64_t repeats, int64_t cost, int threads) {
  Split &rows = tiling.rows, &columns = tiling.columns;
  const int64_t most = repeats * rows.size * columns.size * cost / kLeastTaskMultiplications;
  while (true) {
    const int64_t tasks = repeats * tiling.count();
    if (tasks >= most || tasks % threads == 0 || tasks > kMostTasksPerThread * threads) break;
    const bool rows_divide = rows.parts < rows.units();
    const bool columns_divide = columns.parts < columns.units();
    if (!rows_divide && !columns_divide) break;
    const bool taller = rows.size / rows.parts > columns.size / columns.parts;
    Split& longer = rows_divide && (taller || !columns_divide) ? rows : columns;
    ++longer.parts;
  }
}

GemmKernel::GemmKernel(const Setup& setup, const GemmShape& shape, std::optional<Tensor> packed,
                       const GemmOptions& options)
    : shape_(shape),
      packed_(std::move(packed)),
      by_rows_(packed_ && options.multiply == nullptr && is_tall(shape)),
      multiply_(options.multiply),
      epilogue_(setup, Epilogue::Mode::finishing),
      tiling_{Split::at_most(packed_ ? kMostRows : kMostRowsByCopy, shape.rows, kTileRows),
              Split::at_most(by_rows_ ? kMostWholeColumns : kMostColumns, shape.columns,
                             simd::routines().panel_width)} {
  if (multiply_ == nullptr)
    multiply_ = by_rows_ ? simd::routines().multiply_by_rows : simd::routines().multiply;
  // A GEMV reads each weight once, and memory is fastest when read straight through.
  const bool is_gemv = packed_ && shape.rows <= kTileRows;
  int64_t most_k = kMostCopiedK;
  if (packed_ && options.dense_k)
    most_k =
        is_gemv ? shape.k_size : std::min(round_up(*options.dense_k, kKBlockAlignment), kMostK);
  k_blocks_ = Split::at_most(most_k, shape.k_size, kKBlockAlignment);
  spread(tiling_, shape.count, shape.k_size * (is_gemv ? kGemvWeightCost : 1), setup.threads);
}

simd::Left GemmKernel::left_of(const Matrix& matrix, const MatrixBlock& block,
                               ScratchBuffer& scratch) const {
  const Matrix a = matrix.from(block.row, block.column);
  const bool read_often = shape_.columns > kMostPanelsWithoutCopy * simd::routines().panel_width;
  if (a.dtype == DType::f32 && (a.column_stride == 1 || !read_often)) {
    return {a.floats(), a.row_stride, a.column_stride};
  }
  const int64_t stride = block.columns + kRowPadding;
  float* copy = scratch.get(block.rows * stride);
  load_block(a, copy, stride, block.rows, block.columns);
  return {copy, stride};
}

simd::Panels GemmKernel::right_of(const Matrix& matrix, const MatrixBlock& block,
                                  ScratchBuffer& scratch) const {
  const simd::Routines& routines = simd::routines();
  const Matrix b = matrix.from(block.row, block.column);
  const bool is_read_seldom = tiling_.rows.length(0) <= kMostRowsWithoutPacking;
  const bool is_one_panel = std::abs(b.row_stride) <= routines.panel_width;
  if (b.dtype == DType::f32 && b.column_stride == 1 && (is_read_seldom || is_one_panel) &&
      block.columns % routines.lanes == 0) {
    return {b.floats(), b.row_stride, routines.panel_width};
  }
  return pack_panels(b, block.rows, block.columns,
                     scratch.get(packed_size(block.rows, block.columns)));
}

void GemmKernel::run(const Frame& frame) const {
  frame.for_each(shape_.count * tiling_.count(), [&](int64_t task, Workspace& workspace) {
    run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
  });
}

void GemmKernel::run_block(const Frame& frame, Workspace& workspace, int64_t index,
                           const MatrixBlock& block) const {
  const int64_t width = simd::routines().panel_width;
  const MatrixBlock placed = in_result(index, block);
  const Rows<float> sums = epilogue_.place(frame, workspace, placed);
  for (int64_t part = 0; part < k_blocks_.parts; ++part) {
    const int64_t k = k_blocks_.start(part), k_size = k_blocks_.length(part);
    const bool is_last = part + 1 == k_blocks_.parts;
    simd::Gemm gemm{
        .rows = block.rows,
        .columns = block.columns,
        .k_size = k_size,
        .a = left(frame, index, {block.row, block.rows, k, k_size}, workspace.left),
        .b = {},
        .c = sums,
    };
    if (packed_) {
      const float* panels = static_cast<const float*>(packed_->data()) +
                            index * packed_size(shape_.k_size, shape_.columns) +
                            block.column * shape_.k_size;
      gemm.b = {panels + k * width, width, width * shape_.k_size};
      gemm.upcoming =
          panels + (is_last ? packed_size(shape_.k_size, block.columns) : (k + k_size) * width);
    } else {
      gemm.b = right(frame, index, {k, k_size, block.column, block.columns}, workspace.right);
    }
    if (is_last) gemm.finish = epilogue_.finish(frame, placed);
    if (part > 0) gemm.finish.add_first(sums);
    multiply_(gemm);
  }
  epilogue_.complete(frame, workspace, placed, sums);
}

}  // namespace headrace::cpu

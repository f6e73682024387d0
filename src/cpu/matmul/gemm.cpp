#include "cpu/matmul/gemm.h"

#include <algorithm>
#include <utility>

namespace headrace::cpu {
namespace {

using simd::kTileRows;

// A block of the left matrix and one of sums stay in the second-level cache.
constexpr int64_t kMostRows = 72;
constexpr int64_t kMostColumns = 384;
/// A tall product takes whole rows, which follow one another in memory.
constexpr int64_t kMostWholeColumns = 1024;
/// A right matrix that is not packed is copied or decoded again for each block of rows.
constexpr int64_t kMostRowsByCopy = 288;

// Deep blocks spare passes over the sums, but a block that is copied must stay near.
constexpr int64_t kMostCopiedDepth = 256;
constexpr int64_t kMostDepth = 1024;

/// Multiplications that outweigh the cost of handing them to another thread.
constexpr int64_t kSmallestTask = 1 << 17;

/// Whether the rows, and not the weights, are what a product must stream from memory.
bool is_tall(const ProductKernel::Shape& shape) {
  constexpr int64_t kLeastRows = 512;
  const int64_t most_weights = simd::routines().lanes > 8 ? 1 << 16 : 1 << 15;
  return shape.rows >= kLeastRows && shape.columns <= kMostWholeColumns &&
         shape.depth * shape.columns <= most_weights;
}

}  // namespace

void spread(Tiling& tiling, int64_t repeats, int64_t cost, int threads) {
  Split &rows = tiling.rows, &columns = tiling.columns;
  const int64_t most = repeats * rows.size * columns.size * cost / kSmallestTask;
  for (int64_t tasks = 0; tasks = repeats * tiling.count(), tasks < most;) {
    if (tasks % threads == 0 || tasks > int64_t{8} * threads) break;
    const bool rows_divide = rows.parts < rows.units(),
               columns_divide = columns.parts < columns.units();
    if (!rows_divide && !columns_divide) break;
    const bool taller = rows.size / rows.parts > columns.size / columns.parts;
    ++(rows_divide && (taller || !columns_divide) ? rows : columns).parts;
  }
}

ProductKernel::ProductKernel(const Setup& setup, const Shape& shape, std::optional<Tensor> packed)
    : shape_(shape),
      packed_(std::move(packed)),
      by_rows_(packed_ && is_tall(shape)),
      epilogue_(setup, Epilogue::Mode::finishing),
      tiling_{Split::at_most(packed_ ? kMostRows : kMostRowsByCopy, shape.rows, kTileRows),
              Split::at_most(by_rows_ ? kMostWholeColumns : kMostColumns, shape.columns,
                             simd::routines().panel_width)} {
  // A lone tile of rows reads each weight once, and memory is fastest when read straight through.
  const bool streams = packed_ && shape.rows <= kTileRows;
  int64_t most_depth = kMostCopiedDepth;
  if (packed_ && setup.step.core.is<ir::MatMul>()) {
    most_depth = streams ? shape.depth : kMostDepth;
  }
  depths_ = Split::at_most(most_depth, shape.depth, 16);
  // Fetching a weight costs as much as several multiplications by it.
  spread(tiling_, shape.count, shape.depth * (streams ? 4 : 1), setup.threads);
}

simd::Left ProductKernel::left_of(const Matrix& matrix, const Block& block,
                                  Scratch& scratch) const {
  const Matrix a = matrix.from(block.row, block.column);
  // A copy of scattered elements pays if enough panels read it.
  const bool read_often = shape_.columns > 4 * simd::routines().panel_width;
  if (a.dtype == DType::f32 && (a.column_stride == 1 || !read_often)) {
    return {a.floats(), a.row_stride, a.column_stride};
  }
  const int64_t stride = block.columns + 16;
  float* copy = scratch.get(block.rows * stride);
  load_block(a, copy, stride, block.rows, block.columns);
  return {copy, stride};
}

simd::Panels ProductKernel::right_of(const Matrix& matrix, const Block& block,
                                     Scratch& scratch) const {
  const simd::Routines& routines = simd::routines();
  const Matrix b = matrix.from(block.row, block.column);
  if (b.dtype == DType::f32 && b.column_stride == 1 && tiling_.rows.length(0) <= 2 * kTileRows &&
      block.columns % routines.lanes == 0) {
    return {b.floats(), b.row_stride, routines.panel_width};
  }
  return pack_panels(b, block.rows, block.columns,
                     scratch.get(packed_size(block.rows, block.columns)));
}

void ProductKernel::run(const Frame& frame) const {
  frame.for_each(shape_.count * tiling_.count(), [&](int64_t task, Workspace& workspace) {
    run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
  });
}

void ProductKernel::run_block(const Frame& frame, Workspace& workspace, int64_t index,
                              const Block& block) const {
  const simd::Routines& routines = simd::routines();
  const int64_t width = routines.panel_width;
  const Block placed = in_result(index, block);
  const Rows<float> sums = epilogue_.place(frame, workspace, placed);
  for (int64_t part = 0; part < depths_.parts; ++part) {
    const int64_t k = depths_.start(part), depth = depths_.length(part);
    const bool is_last = part + 1 == depths_.parts;
    simd::Product product{
        block.rows, block.columns,
        depth,      left(frame, index, {block.row, block.rows, k, depth}, workspace.left),
        {},         sums};
    if (packed_) {
      const float* panels = static_cast<const float*>(packed_->data()) +
                            index * packed_size(shape_.depth, shape_.columns) +
                            block.column * shape_.depth;
      product.b = {panels + k * width, width, width * shape_.depth};
      product.upcoming =
          panels + (is_last ? packed_size(shape_.depth, block.columns) : (k + depth) * width);
    } else {
      product.b = right(frame, index, {k, depth, block.column, block.columns}, workspace.right);
    }
    if (is_last) product.finish = epilogue_.finish(frame, placed);
    if (part > 0) product.finish.add_first(sums);
    (by_rows_ ? routines.multiply_by_rows : routines.multiply)(product);
  }
  epilogue_.complete(frame, workspace, placed, sums);
}

}  // namespace headrace::cpu

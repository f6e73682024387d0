#include "cpu/conv/direct_tiles.h"

#include <algorithm>
#include <utility>

#include "cpu/matmul/panels.h"

namespace headrace::cpu {
namespace {

void write(const DirectTiles::Job& job, int64_t y, int64_t x, int64_t column, float sum) {
  const simd::Finish& finish = job.finish;
  const int64_t row = job.tile.first_pixel + y * job.tile.image_width + x;
  for (int i = 0; i < finish.addend_count; ++i) sum += finish.addends[i][row][column];
  job.sums[row][column] = std::clamp(sum, finish.lowest, finish.highest);
}

}  // namespace

DirectTiles::DirectTiles(Tensor filters, WinogradVariant variant)
    : filters_(std::move(filters)),
      channels_(filters_.shape().back()),
      k_size_(kWinogradTaps * channels_),
      span_(edge_of(variant) + 2) {}

// The filters are the GEMM's left matrix, which needs no packed form.
void DirectTiles::compute_tile(const Job& job, ScratchBuffer& scratch) const {
  const int64_t width = job.tile.width, pixels = job.tile.height * width;
  const int64_t filters = job.block.columns;
  float* windows = scratch.get(pixels * k_size_ + packed_size(k_size_, pixels) + filters * pixels +
                               room_for(filters));
  float* panels = windows + pixels * k_size_;
  const Rows<float> sums{panels + packed_size(k_size_, pixels), pixels};
  for (int64_t i = 0; i < pixels; ++i)
    copy_window(job, i / width, i % width, windows + i * k_size_);
  const Rows<const float> weights = filters_from(job.block.column, filters, sums[filters]);
  simd::routines().multiply({.rows = filters,
                             .columns = pixels,
                             .k_size = k_size_,
                             .a = {weights.data, weights.stride},
                             .b = pack_panels(as_matrix(windows, DType::f32, k_size_).transposed(),
                                              k_size_, pixels, panels),
                             .c = sums});
  for (int64_t y = 0; y < job.tile.height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t filter = 0; filter < filters; ++filter)
        write(job, y, x, filter, sums[filter][y * width + x]);
    }
  }
}

void DirectTiles::compute_result(const Job& job, simd::WinogradResult result,
                                 ScratchBuffer& scratch) const {
  float* window = scratch.get(k_size_ + room_for(1));
  copy_window(job, result.y, result.x, window);
  float sum = 0;
  simd::routines().dot_rows(filters_from(job.block.column + result.channel, 1, window + k_size_), 1,
                            window, k_size_, 1, &sum);
  write(job, result.y, result.x, result.channel, sum);
}

void DirectTiles::copy_window(const Job& job, int64_t y, int64_t x, float* target) const {
  for (int64_t tap = 0; tap < kWinogradTaps; ++tap)
    target = std::copy_n(job.pixels[(y + tap / 3) * span_ + x + tap % 3], channels_, target);
}

int64_t DirectTiles::room_for(int64_t count) const {
  return filters_.dtype() == DType::f32 ? 0 : count * k_size_;
}

Rows<const float> DirectTiles::filters_from(int64_t first, int64_t count, float* room) const {
  const Matrix stored = as_matrix(filters_.data(), filters_.dtype(), k_size_).from(first, 0);
  if (stored.dtype == DType::f32) return {stored.floats(), k_size_};
  load_block(stored, room, k_size_, count, k_size_);
  return {room, k_size_};
}

}  // namespace headrace::cpu

#include "cpu/conv/direct_tiles.h"

#include <algorithm>
#include <utility>

#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

int64_t row_of(const simd::WinogradTile& tile, int64_t y, int64_t x) {
  return tile.first_pixel + y * tile.image_width + x;
}

/// Calls `visit(tile, y, x, index)` for each pixel of the tiles' results.
template <class Visit>
void for_each_pixel(std::span<const FloatTile* const> tiles, const Visit& visit) {
  int64_t index = 0;
  for (const FloatTile* tile : tiles) {
    for (int64_t y = 0; y < tile->results.height; ++y) {
      for (int64_t x = 0; x < tile->results.width; ++x) visit(*tile, y, x, index++);
    }
  }
}

}  // namespace

void DirectTiles::Target::write_pixel(const simd::WinogradTile& tile, int64_t y, int64_t x,
                                      float* pixel) const {
  const int64_t row = row_of(tile, y, x);
  const int64_t count = block.columns;
  for (int i = 0; i < finish.addend_count; ++i) {
    const float* addend = finish.addends[i][row];
    for (int64_t c = 0; c < count; ++c) pixel[c] += addend[c];
  }
  const float lowest = finish.lowest, highest = finish.highest;
  float* target = sums[row];
  for (int64_t c = 0; c < count; ++c) target[c] = std::min(std::max(pixel[c], lowest), highest);
}

void DirectTiles::Target::write(const simd::WinogradTile& tile, simd::WinogradResult result,
                                float sum) const {
  const int64_t row = row_of(tile, result.y, result.x);
  for (int i = 0; i < finish.addend_count; ++i) sum += finish.addends[i][row][result.channel];
  sums[row][result.channel] = std::clamp(sum, finish.lowest, finish.highest);
}

DirectTiles::DirectTiles(Tensor filters, std::span<const int64_t> exact, WinogradVariant variant)
    : filters_(std::move(filters)),
      channels_(filters_.shape().back()),
      span_(edge_of(variant) + 2) {
  for (int64_t y = 0; y < filters_.shape()[1]; ++y) {
    for (int64_t x = 0; x < filters_.shape()[2]; ++x) tap_offsets_.push_back(y * span_ + x);
  }
  for (const int64_t index : exact) {
    std::vector<float> weights(tap_offsets_.size() * channels_);
    load_block(filters_from(index), weights.data(), 0, 1, std::ssize(weights));
    ExactFilter& filter = exact_filters_.emplace_back(ExactFilter{index, {}});
    for (int64_t k = 0; k < std::ssize(weights); ++k) {
      if (weights[k] != 0) filter.terms.push_back({k / channels_, k % channels_, weights[k]});
    }
  }
}

// One GEMM for each tap, over all the tiles, which share the cost of packing its weights.
void DirectTiles::compute_tiles(std::span<const FloatTile* const> tiles, const Target& target,
                                Workspace& workspace) const {
  int64_t count = 0;
  for (const FloatTile* tile : tiles) count += tile->results.height * tile->results.width;
  const int64_t filters = target.block.columns;
  const int64_t stride = channels_ + kRowPadding;
  const Rows<float> pixels{workspace.left.get(count * stride), stride};
  const Rows<float> sums{workspace.partial.get(count * filters), filters};
  float* panels = workspace.right.get(packed_size(channels_, filters));

  for (int64_t tap = 0; tap < std::ssize(tap_offsets_); ++tap) {
    for_each_pixel(tiles, [&](const FloatTile& tile, int64_t y, int64_t x, int64_t index) {
      std::copy_n(pixel_at(tile, y, x, tap), channels_, pixels[index]);
    });
    const Matrix weights = filters_from(target.block.column).from(0, tap * channels_).transposed();
    simd::Finish earlier_taps;
    if (tap > 0) earlier_taps.add({sums.data, sums.stride});
    simd::routines().multiply({.rows = count,
                               .columns = filters,
                               .k_size = channels_,
                               .a = {pixels.data, stride},
                               .b = pack_panels(weights, channels_, filters, panels),
                               .c = sums,
                               .finish = earlier_taps});
  }
  for_each_pixel(tiles, [&](const FloatTile& tile, int64_t y, int64_t x, int64_t index) {
    target.write_pixel(tile.results, y, x, sums[index]);
  });
}

float DirectTiles::sum(const FloatTile& tile, int64_t y, int64_t x, int64_t filter,
                       ScratchBuffer& scratch) const {
  const int64_t k_size = std::ssize(tap_offsets_) * channels_;
  float* window = scratch.get(2 * k_size);
  for (int64_t tap = 0; tap < std::ssize(tap_offsets_); ++tap)
    std::copy_n(pixel_at(tile, y, x, tap), channels_, window + tap * channels_);
  const Matrix stored = filters_from(filter);
  const float* weights = stored.floats();
  if (stored.dtype != DType::f32) {
    load_block(stored, window + k_size, k_size, 1, k_size);
    weights = window + k_size;
  }
  float total = 0;
  simd::routines().dot_rows({weights, k_size}, 1, window, k_size, 1, &total);
  return total;
}

void DirectTiles::compute_exact_filters(const FloatTile& tile, const Target& target) const {
  for (const auto& [index, terms] : exact_filters_) {
    const auto column = static_cast<int32_t>(index - target.block.column);
    if (column < 0 || column >= target.block.columns) continue;
    for (int64_t y = 0; y < tile.results.height; ++y) {
      for (int64_t x = 0; x < tile.results.width; ++x) {
        float total = 0;
        for (const Term& term : terms)
          total += term.weight * pixel_at(tile, y, x, term.tap)[term.channel];
        target.write(tile.results, {static_cast<uint8_t>(y), static_cast<uint8_t>(x), column},
                     total);
      }
    }
  }
}

Matrix DirectTiles::filters_from(int64_t first) const {
  const int64_t k_size = std::ssize(tap_offsets_) * channels_;
  return as_matrix(filters_.data(), filters_.dtype(), k_size).from(first, 0);
}

}  // namespace headrace::cpu

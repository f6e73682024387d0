#pragma once

#include <span>
#include <vector>

#include "cpu/conv/winograd_tiles.h"

namespace headrace::cpu {

/// The direct method, for the tiles, filters and results that Winograd's cannot be trusted with.
class DirectTiles {
 public:
  /// Where the results of the filters of `block` go.
  struct Target {
    const MatrixBlock& block;
    Rows<float> sums;
    const simd::Finish& finish;

    /// Writes a pixel of `tile` from its sums for all the filters, which it may change.
    void write_pixel(const simd::WinogradTile& tile, int64_t y, int64_t x, float* pixel) const;
    void write(const simd::WinogradTile& tile, simd::WinogradResult result, float sum) const;
  };

  /// `filters` is `[O, height, width, C]`. Those that `exact` lists hold few weights but zeros.
  DirectTiles(Tensor filters, std::span<const int64_t> exact, WinogradVariant variant);

  void compute_tiles(std::span<const FloatTile* const> tiles, const Target& target,
                     Workspace& workspace) const;
  /// Of one filter over one window.
  float sum(const FloatTile& tile, int64_t y, int64_t x, int64_t filter,
            ScratchBuffer& scratch) const;
  /// The results of the exact filters, for a tile that is finite.
  void compute_exact_filters(const FloatTile& tile, const Target& target) const;
  bool has_exact_filters() const { return !exact_filters_.empty(); }

 private:
  struct Term {
    int64_t tap;
    int64_t channel;
    float weight;
  };
  struct ExactFilter {
    int64_t index;
    std::vector<Term> terms;
  };

  const float* pixel_at(const FloatTile& tile, int64_t y, int64_t x, int64_t tap) const {
    return tile.pixels[y * span_ + x + tap_offsets_[tap]];
  }
  Matrix filters_from(int64_t first) const;

  Tensor filters_;
  int64_t channels_;
  int64_t span_;                      ///< Pixels along a side of a tile's input.
  std::vector<int64_t> tap_offsets_;  ///< Among those pixels, from a window's first.
  std::vector<ExactFilter> exact_filters_;
};

}  // namespace headrace::cpu

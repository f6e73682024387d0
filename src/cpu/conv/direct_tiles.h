#pragma once

#include "cpu/conv/winograd_tiles.h"

namespace headrace::cpu {

/// The direct method, for the tiles and single results that Winograd's cannot be trusted with.
class DirectTiles {
 public:
  /// A tile, by the filters of `block`.
  struct Job {
    const float* const* pixels;
    simd::WinogradTile tile;
    const MatrixBlock& block;
    Rows<float> sums;
    const simd::Finish& finish;
  };

  /// `filters` is `[O, 3, 3, C]`.
  DirectTiles(Tensor filters, WinogradVariant variant);

  void compute_tile(const Job& job, ScratchBuffer& scratch) const;
  void compute_result(const Job& job, simd::WinogradResult result, ScratchBuffer& scratch) const;

 private:
  void copy_window(const Job& job, int64_t y, int64_t x, float* target) const;
  /// The floats that `filters_from` needs for `count` filters.
  int64_t room_for(int64_t count) const;
  Rows<const float> filters_from(int64_t first, int64_t count, float* room) const;

  Tensor filters_;
  int64_t channels_;
  int64_t k_size_;
  int64_t span_;  ///< Pixels along a side of a tile's input.
};

}  // namespace headrace::cpu

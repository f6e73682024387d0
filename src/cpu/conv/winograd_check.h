// Decides which results of Winograd's method on floats may stand.
//
// The method mixes all the pixels of a tile, so each result carries rounding noise from pixels
// that it does not depend on. That noise is in proportion to the tile's *energy*: its sum of
// squares, with each channel weighted by the size of the weights that meet it.
#pragma once

#include <optional>

#include "cpu/conv/winograd_tiles.h"

namespace headrace::cpu {

/// What the check needs to know of filters `[O, 3, 3, C]`. Empty if they must always be applied
/// directly: if a weight is huge or not finite, or a filter holds small integers, whose sums
/// people compare exactly.
Tensor winograd_gains(const Tensor& filters);

class WinogradCheck {
 public:
  WinogradCheck(Tensor gains, int64_t channels, WinogradVariant variant);

  /// The weight of each channel in an energy.
  const float* channel_gains() const { return channel_gains_; }

  /// For each filter, the most noise in a tile whose energy is 1. A smaller result is in doubt.
  const float* noise() const { return channel_gains() + channels_; }

  /// What `noise` grows by in a tile. None if the method does not suit the tile: if it is not
  /// finite, or one of its windows is far fainter than the whole.
  std::optional<float> noise_scale(const float* const* pixels, float energy,
                                   const simd::WinogradTile& tile) const;

 private:
  bool has_only_zeros(const float* const* pixels) const;
  float faintest_central_pixel(const float* const* pixels) const;
  float faintest_window(const float* const* pixels, const simd::WinogradTile& tile) const;

  Tensor gains_;
  const float* channel_gains_;
  int64_t channels_;
  int64_t span_;  ///< Pixels along a side of a tile's input.
};

}  // namespace headrace::cpu

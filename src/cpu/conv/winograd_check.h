// Decides which results of Winograd's method on floats may stand.
//
// The method mixes all the pixels of a tile, so each result carries rounding noise from pixels
// that it does not depend on. That noise is in proportion to the tile's *energy*: its sum of
// squares, with each channel weighted by the size of the weights that meet it.
#pragma once

#include <array>
#include <vector>

#include "cpu/conv/winograd_tiles.h"

namespace headrace::cpu {

/// What the check needs to know of filters `[O, height, width, C]`. Empty if they must always be
/// applied directly: if a weight is huge or not finite, or many are in exact filters.
Tensor winograd_gains(const Tensor& filters);

/// What the check has found of a tile.
struct TileVerdict {
  enum class Kind : uint8_t {
    ordinary,
    sparse,    ///< Some of its windows hold only zeros.
    blank,     ///< All do.
    unsuited,  ///< It is not finite, or a window is far fainter than the whole but not blank.
  };

  Kind kind;
  uint16_t blank_windows;
  float noise_scale;  ///< What `WinogradCheck::noise` grows by in it.

  static uint16_t window_bit(int64_t y, int64_t x) {
    return static_cast<uint16_t>(1U << (4 * y + x));
  }
};

class WinogradCheck {
 public:
  WinogradCheck(Tensor gains, const std::vector<int64_t>& filter_shape, WinogradVariant variant);

  /// The weight of each channel in an energy.
  const float* channel_gains() const { return channel_gains_; }

  /// For each filter, the most noise in a tile whose energy is 1. A smaller result is in doubt.
  const float* noise() const { return channel_gains() + channels_; }

  /// The filters of small integers, whose sums people compare exactly. They are never in doubt,
  /// since all their results must be computed directly.
  std::vector<int64_t> exact_filters() const;

  TileVerdict judge(const FloatTile& tile, float energy) const;

 private:
  bool is_blank(const float* pixel) const;
  float faintest_probe(const FloatTile& tile) const;
  TileVerdict judge_windows(const FloatTile& tile, float energy) const;
  float energy_beside_strongest_channel(const float* pixel) const;

  Tensor gains_;
  const float* channel_gains_;
  int64_t channels_;
  int64_t window_height_;
  int64_t window_width_;
  int64_t span_;  ///< Pixels along a side of a tile's input.
  /// Every window holds one of these pixels of its tile.
  std::array<int64_t, 4> probes_;
};

}  // namespace headrace::cpu

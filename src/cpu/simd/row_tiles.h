// How the tiles of a GEMM share its rows, and the fetching of its weights.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline constexpr int64_t kCacheLine = 64;
/// What a tile reads of a panel at each step, of floats or of groups of int8.
inline constexpr int64_t kPanelRowBytes = kPanelWidth * sizeof(float);
inline constexpr int kPanelRowLines = std::max<int>(1, kPanelRowBytes / kCacheLine);

/// Rows are shared evenly, since a low tile cannot keep the multipliers busy.
class RowTiles {
 public:
  HWY_INLINE explicit RowTiles(int64_t rows, int64_t tallest = kTileRows)
      : count_((rows + tallest - 1) / tallest),
        height_(rows / count_),
        taller_(rows % count_),
        share_((kPanelRowBytes / kPanelRowLines + count_ - 1) / count_) {}

  HWY_INLINE int64_t count() const { return count_; }
  HWY_INLINE int64_t start(int64_t tile) const { return tile * height_ + std::min(tile, taller_); }
  HWY_INLINE int64_t height(int64_t tile) const { return tile < taller_ ? height_ + 1 : height_; }
  /// The first tile after `tile` that has another height.
  HWY_INLINE int64_t end_of_alike(int64_t tile) const { return tile < taller_ ? taller_ : count_; }
  /// The bytes that one tile answers for, of each line of the next panel.
  HWY_INLINE int64_t share() const { return share_; }

 private:
  int64_t count_;
  int64_t height_;
  int64_t taller_;
  int64_t share_;
};

/// Fetches one tile's share of the next panel, a little at each of its steps.
class Prefetch {
 public:
  HWY_INLINE Prefetch(const void* panel, int64_t steps, const RowTiles& tiles, int64_t tile)
      : next_(static_cast<const char*>(panel) + tile * steps * kPanelRowLines * tiles.share()),
        stride_(tiles.share()) {}

  static HWY_INLINE Prefetch idle(const void* cached) { return Prefetch(cached); }

  HWY_INLINE void advance() {
    HEADRACE_UNROLL
    for (int i = 0; i < kPanelRowLines; ++i, next_ += stride_) __builtin_prefetch(next_, 0, 2);
  }

 private:
  HWY_INLINE explicit Prefetch(const void* cached) : next_(static_cast<const char*>(cached)) {}

  const char* next_;
  int64_t stride_ = 0;
};

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

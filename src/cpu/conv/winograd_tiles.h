// 3x3 convolutions by Winograd's method: a tile of results takes one GEMM at each point. This is
// what the float and int8 kernels share.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cpu/blocks.h"
#include "cpu/conv/windows.h"

namespace headrace::cpu {

/// F(2x2, 3x3) or F(4x4, 3x3), by the size of a tile of results.
enum class WinogradVariant : uint8_t { f2x2, f4x4 };

constexpr int64_t edge_of(WinogradVariant variant) {
  return variant == WinogradVariant::f2x2 ? 2 : 4;
}

inline constexpr int64_t kWinogradTaps = 9;

inline int64_t count_points(int64_t edge) { return (edge + 2) * (edge + 2); }

/// The fastest variant for a result of `shape`; none if the method does not apply or does not pay.
std::optional<WinogradVariant> choose_winograd(const ir::Step& step,
                                               std::span<const int64_t> shape);
/// Whether the values of float filters allow the method: see `winograd_gains`.
bool filters_suit_winograd(const ir::Step& step, plan::WeightStore& weights);
Tensor winograd_weights(const ir::Step& step, plan::WeightStore& weights, WinogradVariant variant);
std::unique_ptr<Kernel> make_winograd(const Setup& setup, WinogradVariant variant);

/// The same for any step that multiplies int8. Tiles are smaller where a result could overflow.
std::optional<WinogradVariant> choose_int8_winograd(const ir::Step& step,
                                                    std::span<const int64_t> shape,
                                                    plan::WeightStore& weights);
Tensor int8_winograd_weights(const ir::Step& step, plan::WeightStore& weights,
                             WinogradVariant variant);
std::unique_ptr<Kernel> make_int8_winograd(const Setup& setup, WinogradVariant variant);

/// The shape of a result before any Plan, when the batch is unknown.
std::vector<int64_t> likely_shape(const ir::Step& step);

/// If not, `likely_shape` could choose a form that no call needs, and filters wait for a Plan.
bool has_fixed_image(const ir::Step& step);

/// The tiles of a result, numbered across the batch. A task is some rows of them by some filters.
class WinogradTiles {
 public:
  static constexpr int kMostPoints = 36;
  /// In a run: enough to hide the fetching of the weights, yet few enough to stay in cache.
  static constexpr int64_t kMostTiles = 30;

  template <class T>
  using Sources = std::array<const T*, kMostPoints>;

  WinogradTiles(const Setup& setup, WinogradVariant variant);

  const Image& image() const { return image_; }
  int64_t points() const { return count_points(edge_); }
  int64_t tasks() const { return tiling_.count(); }

  /// A task's part of the result.
  MatrixBlock block(int64_t task) const;

  /// Calls `visit(first, count)` for each run of a task's tiles that are multiplied together.
  template <class Visit>
  void for_each_run(int64_t task, const Visit& visit) const {
    const MatrixBlock part = tiling_[task];
    const Split runs = Split::at_most(kMostTiles, part.rows * across_);
    for (int64_t i = 0; i < runs.parts; ++i)
      visit(part.row * across_ + runs.start(i), runs.length(i));
  }

  /// Finds the pixels that a tile is computed from, in row-major order. `zeros` stands for padding.
  template <class T>
  void find_sources(Rows<const T> pixels, const T* zeros, int64_t tile, Sources<T>& sources) const {
    const int64_t row = tile / across_;
    const int64_t height = image_->input[1];
    const int64_t width = image_->input[2];
    const int64_t top = row % down_ * edge_ - image_->pads[1];
    const int64_t left = tile % across_ * edge_ - image_->pads[2];
    const int64_t first_row = row / down_ * height;
    const int64_t span = edge_ + 2;
    auto* source = sources.data();
    if (top >= 0 && top + span <= height && left >= 0 && left + span <= width) {
      for (int64_t y = top; y < top + span; ++y) {
        const T* line = pixels[(first_row + y) * width + left];
        for (int64_t x = 0; x < span; ++x) *source++ = line + x * pixels.stride;
      }
      return;
    }
    for (int64_t y = top; y < top + span; ++y) {
      for (int64_t x = left; x < left + span; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *source++ = inside ? pixels[(first_row + y) * width + x] : zeros;
      }
    }
  }

  /// Where a tile's results lie among the rows of `block`.
  simd::WinogradTile results(int64_t tile, const MatrixBlock& block) const;

  /// A row for each point. The spare line keeps them out of each other's cache sets.
  template <class T>
  Rows<T> points_in(ScratchBuffer& scratch, int64_t length) const {
    constexpr int64_t kLine = 64 / sizeof(T);
    const int64_t stride = round_up(length, 2 * kLine) + kLine;
    return {scratch.get<T>(points() * stride), stride};
  }

 private:
  static constexpr int64_t kMostFilters = 256;

  int64_t first_pixel(int64_t row) const;

  Image image_;
  int64_t edge_;
  int64_t down_;
  int64_t across_;
  TaskGrid tiling_;
};

}  // namespace headrace::cpu

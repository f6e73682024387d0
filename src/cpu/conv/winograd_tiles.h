// 3x3 convolutions by Winograd's method: a tile of results takes one GEMM at each point. This is
// what the float and int8 kernels share. Floats may also have a window of 2x3 or 3x2, as the phases
// of a transposed convolution do, which is taken as 3x3 with further weights of zero.
#pragma once

#include <algorithm>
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
  int64_t edge() const { return edge_; }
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

  /// Where a tile's first result lies.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner corner_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * edge_, tile % across_ * edge_};
  }

  /// That of the next tile, without dividing.
  Corner after(Corner corner) const {
    if (corner.x + edge_ < image_->output[2]) return {corner.image, corner.y, corner.x + edge_};
    if (corner.y + edge_ < image_->output[1]) return {corner.image, corner.y + edge_, 0};
    return {corner.image + 1, 0, 0};
  }

  /// Finds the pixels that a tile is computed from, in row-major order. `zeros` stands for padding.
  template <class T>
  void find_sources(Rows<const T> pixels, const T* zeros, Corner corner,
                    Sources<T>& sources) const {
    if (edge_ == edge_of(WinogradVariant::f2x2)) {
      find_square<edge_of(WinogradVariant::f2x2) + 2>(pixels, zeros, corner, sources.data());
    } else {
      find_square<edge_of(WinogradVariant::f4x4) + 2>(pixels, zeros, corner, sources.data());
    }
  }

  /// Where a tile's results lie among the rows of `block`.
  simd::WinogradTile results(Corner corner, const MatrixBlock& block) const {
    const int64_t height = image_->output[1], width = image_->output[2];
    return {(corner.image * height + corner.y) * width + corner.x - block.row, width,
            std::min(edge_, height - corner.y), std::min(edge_, width - corner.x)};
  }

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

  template <int64_t Span, class T>
  void find_square(Rows<const T> pixels, const T* zeros, Corner corner, const T** source) const {
    const int64_t height = image_->input[1];
    const int64_t width = image_->input[2];
    const int64_t top = corner.y - image_->pads[1];
    const int64_t left = corner.x - image_->pads[2];
    const int64_t first_row = corner.image * height;
    if (top >= 0 && top + Span <= height && left >= 0 && left + Span <= width) {
      for (int64_t y = 0; y < Span; ++y) {
        const T* line = pixels[(first_row + top + y) * width + left];
#pragma GCC unroll 6
        for (int64_t x = 0; x < Span; ++x) *source++ = line + x * pixels.stride;
      }
      return;
    }
    for (int64_t y = top; y < top + Span; ++y) {
      for (int64_t x = left; x < left + Span; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *source++ = inside ? pixels[(first_row + y) * width + x] : zeros;
      }
    }
  }

  Image image_;
  int64_t edge_;
  int64_t down_;
  int64_t across_;
  TaskGrid tiling_;
};

struct FloatTile {
  WinogradTiles::Sources<float> pixels;
  simd::WinogradTile results;
};

}  // namespace headrace::cpu

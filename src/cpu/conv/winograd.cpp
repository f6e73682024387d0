// Winograd's method on floats, with the direct method for what fails its check.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "base/elements.h"
#include "cpu/conv/direct_tiles.h"
#include "cpu/conv/winograd_check.h"
#include "cpu/matmul/gemm.h"
#include "ir/reference.h"

namespace headrace::cpu {
namespace {

/// For each point along an axis, what it weighs the three taps by: Lagrange's interpolation.
std::vector<std::array<double, 3>> filter_transform(WinogradVariant variant) {
  std::vector<double> points{0};
  for (const float point : variant == WinogradVariant::f2x2
                               ? std::span<const float>(simd::kWinogradPointsOf2)
                               : std::span<const float>(simd::kWinogradPointsOf4)) {
    points.insert(points.end(), {point, -point});
  }
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= other == point ? 1 : point - other;
    rows.push_back({scale, scale * point, scale * point * point});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

Tensor transform_filters(const Tensor& elements, WinogradVariant variant,
                         plan::WeightStore& store) {
  const int64_t filters = elements.shape().front(), channels = elements.shape().back();
  const int64_t height = elements.shape()[1], row_size = elements.shape()[2] * channels;
  const int64_t width = simd::routines().panel_width;
  const int64_t size = packed_size(channels, filters);
  const auto transform = filter_transform(variant);
  const Matrix by_column =
      as_matrix(elements.data(), elements.dtype(), height * row_size).transposed();
  Tensor packed = store.allocate(DType::f32, {count_points(edge_of(variant)), size});
  const int64_t tap_size = channels * width;
  std::vector<float> taps(9 * tap_size);
  std::vector<double> line(3 * tap_size);
  for (int64_t filter = 0; filter < filters; filter += width) {
    for (int64_t y = 0; y < height; ++y) {
      pack_panels(by_column.from(y * row_size, filter), row_size, std::min(width, filters - filter),
                  &taps[3 * y * tap_size]);
    }
    float* target = packed.elements<float>().data() + filter * channels;
    for (const auto [top, middle, bottom] : transform) {
      for (int64_t i = 0; i < 3 * tap_size; ++i) {
        line[i] = top * taps[i] + middle * taps[3 * tap_size + i] + bottom * taps[6 * tap_size + i];
      }
      for (const auto [left, centre, right] : transform) {
        for (int64_t i = 0; i < tap_size; ++i) {
          target[i] = static_cast<float>(left * line[i] + centre * line[tap_size + i] +
                                         right * line[2 * tap_size + i]);
        }
        target += size;
      }
    }
  }
  return packed;
}

/// The filters as `[O, height, width, C]`. They replace their source, so they cost no memory.
Tensor direct_filters(const ir::Step& step, plan::WeightStore& weights,
                      const std::optional<Tensor>& elements = std::nullopt) {
  const ir::Value& filters = step.operands[1].value;
  const auto make = [&] { return elements ? *elements : ir::evaluate(filters); };
  return weights.get(filters, "direct", make, std::identity());
}

Tensor gains_of(const ir::Step& step, plan::WeightStore& weights) {
  return weights.get(step.operands[1].value, "winograd gains", [&](const Tensor& elements) {
    Tensor gains = winograd_gains(elements);
    if (gains.element_count() > 0) direct_filters(step, weights, elements);
    return gains;
  });
}

/// From this size on, an input has most likely left the caches. Below it, prefetching only costs.
constexpr int64_t kLeastBytesOutOfCache = 4 << 20;

/// The floats need not exist.
void prefetch_floats(const float* base, int64_t offset, int64_t count) {
  constexpr int64_t kFloatsPerLine = 16;
  for (int64_t i = offset; i < offset + count; i += kFloatsPerLine) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + i * sizeof(float);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(*-no-int-to-ptr)
  }
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Setup& setup, WinogradVariant variant)
      : tiles_(setup, variant),
        epilogue_(setup, Epilogue::Mode::finishing),
        transforms_(variant == WinogradVariant::f2x2 ? simd::routines().winograd_of_2
                                                     : simd::routines().winograd_of_4),
        weights_(winograd_weights(setup.step, setup.weights, variant)),
        check_(gains_of(setup.step, setup.weights), samples(setup.step.operands[1].value.shape()),
               variant),
        direct_(direct_filters(setup.step, setup.weights), check_.exact_filters(), variant),
        zeros_(tiles_.image()->input_channels),
        is_out_of_cache_(count_elements(setup.layout(0).shape) * int64_t{sizeof(float)} >=
                         kLeastBytesOutOfCache) {}

  void run(const Frame& frame) const override {
    tiles_.image().widen(frame);
    frame.for_each(tiles_.tasks(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tiles_.block(task);
      const Rows<float> sums = epilogue_.place(frame, workspace, block);
      const simd::Finish finish = epilogue_.finish(frame, block);
      tiles_.for_each_run(task, [&](int64_t first, int64_t count) {
        run_tiles(frame, workspace, first, count, {block, sums, finish});
      });
      epilogue_.complete(frame, workspace, block, sums);
    });
  }

 private:
  using Target = DirectTiles::Target;
  template <class T>
  using ForEachTile = std::array<T, WinogradTiles::kMostTiles>;

  struct JudgedTile {
    const FloatTile* tile;
    TileVerdict verdict;
  };

  void run_tiles(const Frame& frame, Workspace& workspace, int64_t first, int64_t count,
                 const Target& target) const {
    const int64_t channels = tiles_.image()->input_channels;
    const int64_t filters = target.block.columns;
    const Rows<const float> image = tiles_.image().pixels(frame);
    const auto inputs = tiles_.points_in<float>(workspace.left, count * channels);
    ForEachTile<FloatTile> tiles;            // NOLINT(*-member-init)
    ForEachTile<const FloatTile*> unsuited;  // NOLINT(*-member-init)
    ForEachTile<JudgedTile> suited;          // NOLINT(*-member-init)
    int64_t suited_count = 0;
    size_t unsuited_count = 0;
    auto corner = tiles_.corner_of(first);
    for (int64_t i = 0; i < count; ++i, corner = tiles_.after(corner)) {
      tiles_.find_sources(image, zeros_.data(), corner, tiles[i].pixels);
      tiles[i].results = tiles_.results(corner, target.block);
    }
    for (int64_t i = 0; i < count; ++i) {
      const FloatTile& tile = tiles[i];
      const float energy = transforms_.input(tile.pixels.data(), channels, check_.channel_gains(),
                                             inputs.from(0, suited_count * channels));
      const TileVerdict verdict = check_.judge(tile, energy);
      if (verdict.kind == TileVerdict::Kind::unsuited) {
        unsuited[unsuited_count++] = &tile;
      } else if (verdict.kind == TileVerdict::Kind::blank) {
        write_blank(tile, target, workspace);
      } else {
        suited[suited_count++] = {&tile, verdict};
      }
    }

    const auto products = tiles_.points_in<float>(workspace.partial, count * filters);
    if (suited_count > 0)
      multiply(inputs, suited_count, products, std::span(tiles).first(count), image.stride, target);
    for (int64_t i = 0; i < suited_count; ++i) {
      const auto& [tile, verdict] = suited[i];
      if (verdict.kind == TileVerdict::Kind::sparse) {
        write_sparse(*tile, verdict, products.from(0, i * filters), target, workspace);
      } else {
        write_ordinary(*tile, verdict, products.from(0, i * filters), target, workspace);
      }
      if (direct_.has_exact_filters()) direct_.compute_exact_filters(*tile, target);
    }
    if (unsuited_count > 0)
      direct_.compute_tiles(std::span(unsuited).first(unsuited_count), target, workspace);
  }

  void multiply(Rows<const float> inputs, int64_t count, Rows<float> products,
                std::span<const FloatTile> run, int64_t pixel_stride, const Target& target) const {
    const MatrixBlock& block = target.block;
    const simd::Routines& routines = simd::routines();
    const int64_t channels = tiles_.image()->input_channels;
    const int64_t width = routines.panel_width;
    const Rows<const float> panels{
        static_cast<const float*>(weights_.data()) + block.column * channels,
        weights_.shape().back()};
    for (int64_t point = 0; point < tiles_.points(); ++point) {
      if (is_out_of_cache_ && point < std::ssize(run)) prefetch(run[point], pixel_stride, target);
      routines.multiply({.rows = count,
                         .columns = block.columns,
                         .k_size = channels,
                         .a = {inputs[point], channels},
                         .b = {panels[point], width, width * channels},
                         .c = {products[point], block.columns},
                         .upcoming = panels[(point + 1) % tiles_.points()]});
    }
  }

  /// Fetches a tile's results, and the pixels that the tile below it will add to its own. The
  /// transforms would wait for them, while the GEMMs leave memory idle.
  void prefetch(const FloatTile& tile, int64_t pixel_stride, const Target& target) const {
    const int64_t edge = tiles_.edge();
    const int64_t down = edge * tiles_.image()->input[2] * pixel_stride;
    for (int64_t y = 0; y < edge; ++y) {
      for (int64_t x = 0; x < edge; ++x) {
        prefetch_floats(tile.pixels[(y + 2) * (edge + 2) + x + 1], down,
                        tiles_.image()->input_channels);
        const int64_t row = tile.results.first_pixel + y * tile.results.image_width + x;
        prefetch_floats(target.sums.data, row * target.sums.stride, target.block.columns);
      }
    }
  }

  void write_ordinary(const FloatTile& tile, const TileVerdict& verdict, Rows<const float> products,
                      const Target& target, Workspace& workspace) const {
    const int64_t filters = target.block.columns;
    auto* doubts = workspace.right.get<simd::WinogradResult>(tiles_.points() * filters);
    const int64_t listed =
        transforms_.output(products, filters, tile.results, target.sums, target.finish,
                           {check_.noise() + target.block.column, verdict.noise_scale, doubts});
    for (const simd::WinogradResult& result : std::span(doubts, listed)) {
      const int64_t filter = target.block.column + result.channel;
      target.write(tile.results, result,
                   direct_.sum(tile, result.y, result.x, filter, workspace.left));
    }
  }

  // Every result of a blank window would be in doubt, though it is known to be zero.
  void write_sparse(const FloatTile& tile, const TileVerdict& verdict, Rows<const float> products,
                    const Target& target, Workspace& workspace) const {
    const int64_t filters = target.block.columns;
    const int64_t height = tile.results.height, width = tile.results.width;
    const float* noise = check_.noise() + target.block.column;
    const Rows<float> sums{workspace.right.get(height * width * filters), filters};
    transforms_.output(products, filters, {0, width, height, width}, sums, {}, {noise, 0, nullptr});
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        float* pixel = sums[y * width + x];
        if ((verdict.blank_windows & TileVerdict::window_bit(y, x)) != 0) {
          std::fill_n(pixel, filters, 0.0F);
        } else {
          const auto is_in_doubt = [&](int64_t c) {
            return std::abs(pixel[c]) < verdict.noise_scale * noise[c];
          };
          int doubts = 0;
          for (int64_t c = 0; c < filters; ++c) doubts += is_in_doubt(c) ? 1 : 0;
          for (int64_t c = 0; c < filters && doubts > 0; ++c) {
            if (is_in_doubt(c))
              pixel[c] = direct_.sum(tile, y, x, target.block.column + c, workspace.left);
          }
        }
        target.write_pixel(tile.results, y, x, pixel);
      }
    }
  }

  void write_blank(const FloatTile& tile, const Target& target, Workspace& workspace) const {
    float* pixel = workspace.right.get(target.block.columns);
    for (int64_t y = 0; y < tile.results.height; ++y) {
      for (int64_t x = 0; x < tile.results.width; ++x) {
        std::fill_n(pixel, target.block.columns, 0.0F);
        target.write_pixel(tile.results, y, x, pixel);
      }
    }
  }

  WinogradTiles tiles_;
  Epilogue epilogue_;
  simd::WinogradTransforms transforms_;
  Tensor weights_;
  WinogradCheck check_;
  DirectTiles direct_;
  std::vector<float> zeros_;
  bool is_out_of_cache_;
};

}  // namespace

bool filters_suit_winograd(const ir::Step& step, plan::WeightStore& weights) {
  return gains_of(step, weights).element_count() > 0;
}

Tensor winograd_weights(const ir::Step& step, plan::WeightStore& weights, WinogradVariant variant) {
  const auto make = [&] {
    return transform_filters(direct_filters(step, weights), variant, weights);
  };
  return weights.get(step.operands[1].value, "winograd " + std::to_string(edge_of(variant)), make,
                     nullptr);
}

std::unique_ptr<Kernel> make_winograd(const Setup& setup, WinogradVariant variant) {
  return std::make_unique<WinogradKernel>(setup, variant);
}

}  // namespace headrace::cpu

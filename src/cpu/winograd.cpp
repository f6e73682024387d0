// 3x3 convolutions by Winograd's method: a tile of results takes one product at each point.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/elements.h"
#include "base/fail.h"
#include "cpu/product.h"
#include "cpu/windows.h"

namespace headrace::cpu {
namespace {

constexpr int kMostPoints = 36;

bool is_turned_off() {
  // Read once, so that a model's weights and its kernels agree.
  static const bool off = [] {
    const char* setting = std::getenv("HEADRACE_CPU_WINOGRAD");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view value = setting == nullptr ? "" : setting;
    if (!value.empty() && value != "0" && value != "1")
      fail(ErrorKind::invalid_argument, "HEADRACE_CPU_WINOGRAD is '{}', but must be 0 or 1", value);
    return value == "0";
  }();
  return off;
}

int64_t count_points(int64_t edge) { return (edge + 2) * (edge + 2); }

/// For each point along an axis, what it weighs the three taps by: Lagrange's interpolation.
std::vector<std::array<double, 3>> filter_transform(int edge) {
  std::vector<double> points{0};
  for (const float point : edge == 2 ? std::span<const float>(simd::kWinogradPointsOf2)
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

Tensor transform_filters(const Tensor& elements, int edge, plan::WeightStore& store) {
  const int64_t filters = elements.shape().front(), channels = elements.shape().back();
  const int64_t width = simd::routines().panel_width, size = packed_size(channels, filters);
  const auto transform = filter_transform(edge);
  const Matrix by_depth = as_matrix(elements.data(), elements.dtype(), 9 * channels).transposed();
  Tensor packed = store.allocate(DType::f32, {count_points(edge), size});
  const int64_t tap_size = channels * width;
  std::vector<float> taps(9 * tap_size);
  std::vector<double> line(3 * tap_size);
  for (int64_t filter = 0; filter < filters; filter += width) {
    pack_panels(by_depth.from(0, filter), 9 * channels, std::min(width, filters - filter),
                taps.data());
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

/// A task is some rows of tiles, counted across the batch, by some filters.
class Winograd final : public Kernel {
 public:
  Winograd(const Setup& setup, int edge)
      : image_(setup, setup.step.core.as<ir::Conv>()->window),
        epilogue_(setup, Epilogue::Mode::finishing),
        transforms_(edge == 2 ? simd::routines().winograd_of_2 : simd::routines().winograd_of_4),
        weights_(winograd_weights(setup.step, setup.weights, edge)),
        zeros_(image_->input_channels),
        edge_(edge),
        tiles_down_(ceil_div(image_->output[1], edge_)),
        tiles_across_(ceil_div(image_->output[2], edge_)) {
    const int64_t filters = image_->output_channels, width = simd::routines().panel_width;
    tiling_ = {Split::at_most(kMostTiles / tiles_across_, image_->batch * tiles_down_),
               Split::at_most(kMostFilters, filters, width)};
    spread(tiling_, 1, tiles_across_ * count_points(edge) * image_->input_channels, setup.threads);
  }

  void run(const Call& call) const override {
    image_.widen(call);
    call.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      const Block part = tiling_[task];
      const int64_t first = first_pixel(part.row);
      const Block block{first, first_pixel(part.row + part.rows) - first, part.column,
                        part.columns};
      const Rows<float> sums = epilogue_.place(call, workspace, block);
      const Split tiles = Split::at_most(kMostTiles, part.rows * tiles_across_);
      for (int64_t i = 0; i < tiles.parts; ++i) {
        run_tiles(call, workspace, part.row * tiles_across_ + tiles.start(i), tiles.length(i),
                  block, sums);
      }
      epilogue_.complete(call, workspace, block, sums);
    });
  }

 private:
  // Enough tiles to hide the fetching of the weights, and few enough to keep their points near.
  static constexpr int64_t kMostTiles = 30;
  static constexpr int64_t kMostFilters = 256;

  int64_t first_pixel(int64_t tile_row) const {
    return (tile_row / tiles_down_ * image_->output[1] + tile_row % tiles_down_ * edge_) *
           image_->output[2];
  }

  /// A row for each point. The spare line keeps them out of each other's cache sets.
  Rows<float> points_in(Scratch& scratch, int64_t length) const {
    const int64_t stride = round_up(length, 32) + 16;
    return {scratch.get(count_points(edge_) * stride), stride};
  }

  void transform_input(const float* pixels, int64_t tile, Rows<float> points) const {
    const int64_t tile_row = tile / tiles_across_, height = image_->input[1],
                  width = image_->input[2];
    const int64_t top = tile_row % tiles_down_ * edge_ - image_->pads[1];
    const int64_t left = tile % tiles_across_ * edge_ - image_->pads[2];
    const int64_t channels = image_->input_channels, first_row = tile_row / tiles_down_ * height;
    std::array<const float*, kMostPoints> sources{};
    auto* source = sources.data();
    for (int64_t y = top; y < top + edge_ + 2; ++y) {
      for (int64_t x = left; x < left + edge_ + 2; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *source++ = inside ? pixels + ((first_row + y) * width + x) * channels : zeros_.data();
      }
    }
    transforms_.input(sources.data(), channels, points);
  }

  void run_tiles(const Call& call, Workspace& workspace, int64_t first, int64_t count,
                 const Block& block, Rows<float> sums) const {
    const simd::Routines& routines = simd::routines();
    const int64_t channels = image_->input_channels, width = routines.panel_width;
    const Rows<float> inputs = points_in(workspace.left, count * channels);
    const Rows<float> products = points_in(workspace.partial, count * block.columns);
    for (int64_t i = 0; i < count; ++i) {
      transform_input(image_.pixels(call), first + i, inputs.from(0, i * channels));
    }
    const Rows<const float> panels{
        static_cast<const float*>(weights_.data()) + block.column * channels,
        weights_.shape().back()};
    for (int64_t point = 0; point < count_points(edge_); ++point) {
      routines.multiply({count,
                         block.columns,
                         channels,
                         {inputs[point], channels},
                         {panels[point], width, width * channels},
                         {products[point], block.columns},
                         {},
                         panels[(point + 1) % count_points(edge_)]});
    }
    const simd::Finish finish = epilogue_.finish(call, block);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t tile_row = (first + i) / tiles_across_, x = (first + i) % tiles_across_ * edge_;
      const simd::WinogradTransforms::Tile tile{
          first_pixel(tile_row) + x - block.row, image_->output[2],
          std::min(edge_, image_->output[1] - tile_row % tiles_down_ * edge_),
          std::min(edge_, image_->output[2] - x)};
      transforms_.output(products.from(0, i * block.columns), block.columns, tile, sums, finish);
    }
  }

  Image image_;
  Epilogue epilogue_;
  simd::WinogradTransforms transforms_;
  Tensor weights_;
  std::vector<float> zeros_;
  int64_t edge_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  Tiling tiling_;
};

}  // namespace

int winograd_edge(const ir::Step& step, std::span<const int64_t> shape) {
  const ir::Conv& conv = *step.core.as<ir::Conv>();
  const ir::Value& filters = step.operands[1].value;
  const std::vector<int64_t> threes{3, 3}, ones{1, 1};
  if (conv.groups != 1 || conv.window.size != threes || conv.window.strides != ones ||
      conv.window.dilations != ones || !filters.is_constant() || is_turned_off()) {
    return 0;
  }
  // With few channels, the transforms cost more than the products save.
  if (std::min(filters.dim(0).sample(), filters.dim(-1).sample()) < 16) return 0;
  // Larger tiles take more weights, and fetching one costs as much as several multiplications.
  const auto tiles = [&](int64_t edge) {
    return shape[0] * ceil_div(shape[1], edge) * ceil_div(shape[2], edge);
  };
  const auto cost = [&](int64_t edge) {
    return count_points(edge) * std::max<int64_t>(tiles(edge), 10);
  };
  // Large filters on a tiny image gain little, and would take three times the memory for it.
  if (tiles(2) <= 16 && filters.element_count().sample() > 1 << 20) return 0;
  return cost(2) < cost(4) ? 2 : 4;
}

Tensor winograd_weights(const ir::Step& step, plan::WeightStore& weights, int edge) {
  return weights.get(
      step.operands[1].value, "winograd " + std::to_string(edge),
      [&](const Tensor& elements) { return transform_filters(elements, edge, weights); });
}

std::unique_ptr<Kernel> make_winograd(const Setup& setup, int edge) {
  return std::make_unique<Winograd>(setup, edge);
}

}  // namespace headrace::cpu

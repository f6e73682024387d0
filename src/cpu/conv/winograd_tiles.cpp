#include "cpu/conv/winograd_tiles.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/fail.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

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
  // The plain product costs what tiles of one pixel would.
  if (cost(1) <= std::min(cost(2), cost(4))) return 0;
  // Large filters on a tiny image gain little, and would take three times the memory for it.
  if (tiles(2) <= 16 && filters.element_count().sample() > 1 << 20) return 0;
  return cost(2) < cost(4) ? 2 : 4;
}

std::vector<int64_t> likely_shape(const ir::Step& step) {
  std::vector<int64_t> shape = samples(step.core.shape());
  if (!step.core.dim(0).is_constant()) shape[0] = 1;
  return shape;
}

bool has_fixed_image(const ir::Step& step) {
  return is_constant(Shape(step.core.shape().begin() + 1, step.core.shape().end()));
}

WinogradTiles::WinogradTiles(const Setup& setup, int edge)
    : image_(setup, setup.step.core.as<ir::Conv>()->window),
      edge_(edge),
      down_(ceil_div(image_->output[1], edge_)),
      across_(ceil_div(image_->output[2], edge_)),
      tiling_{Split::at_most(kMostTiles / across_, image_->batch * down_),
              Split::at_most(kMostFilters, image_->output_channels, simd::routines().panel_width)} {
  spread(tiling_, 1, across_ * points() * image_->input_channels, setup.threads);
}

int64_t WinogradTiles::first_pixel(int64_t row) const {
  return (row / down_ * image_->output[1] + row % down_ * edge_) * image_->output[2];
}

Block WinogradTiles::block(int64_t task) const {
  const Block part = tiling_[task];
  const int64_t first = first_pixel(part.row);
  return {first, first_pixel(part.row + part.rows) - first, part.column, part.columns};
}

simd::WinogradTile WinogradTiles::results(int64_t tile, const Block& block) const {
  const int64_t row = tile / across_, x = tile % across_ * edge_;
  return {first_pixel(row) + x - block.row, image_->output[2],
          std::min(edge_, image_->output[1] - row % down_ * edge_),
          std::min(edge_, image_->output[2] - x)};
}

}  // namespace headrace::cpu

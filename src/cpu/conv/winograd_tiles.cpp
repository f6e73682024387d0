#include "cpu/conv/winograd_tiles.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "base/os/process.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

/// With fewer channels in or out, the transforms cost more than the GEMMs save.
constexpr int64_t kLeastChannels = 16;
/// Fetching a weight takes as long as this many multiplications. Larger tiles have more weights.
constexpr int64_t kWeightFetchMultiplications = 10;
// Large filters on a tiny image gain little, and would take three times the memory for it.
constexpr int64_t kTinyImageTiles = 16;  ///< Of 2x2.
constexpr int64_t kMostWeightsOnTinyImage = 1 << 20;

bool is_turned_off() {
  // Read once, so that a model's weights and its kernels agree.
  static const bool off = [] {
    const std::string value = os::environment_variable("HEADRACE_CPU_WINOGRAD").value_or("");
    if (!value.empty() && value != "0" && value != "1")
      fail(ErrorKind::invalid_argument, "HEADRACE_CPU_WINOGRAD is '{}', but must be 0 or 1", value);
    return value == "0";
  }();
  return off;
}

}  // namespace

std::optional<WinogradVariant> choose_winograd(const ir::Step& step,
                                               std::span<const int64_t> shape) {
  const ir::Conv& conv = *step.core.as<ir::Conv>();
  const ir::Value& filters = step.operands[1].value;
  const std::vector<int64_t> threes{3, 3}, ones{1, 1}, low{2, 3}, thin{3, 2};
  const bool is_oblong =
      (conv.window.size == low || conv.window.size == thin) && !step.multiplies_int8();
  if (conv.groups != 1 || (conv.window.size != threes && !is_oblong) ||
      conv.window.strides != ones || conv.window.dilations != ones || !filters.is_constant() ||
      is_turned_off()) {
    return std::nullopt;
  }
  if (std::min(filters.dim(0).sample(), filters.dim(-1).sample()) < kLeastChannels)
    return std::nullopt;

  const auto tiles = [&](int64_t edge) {
    return shape[0] * ceil_div(shape[1], edge) * ceil_div(shape[2], edge);
  };
  // In multiplications, for each pair of an input and an output channel.
  const auto cost = [&](int64_t edge) {
    return count_points(edge) * std::max(tiles(edge), kWeightFetchMultiplications);
  };
  const int64_t small_edge = edge_of(WinogradVariant::f2x2);
  const int64_t taps = conv.window.size[0] * conv.window.size[1];
  const int64_t im2col_cost = taps * std::max(tiles(1), kWeightFetchMultiplications);
  const int64_t f2x2_cost = cost(small_edge);
  const int64_t f4x4_cost = cost(edge_of(WinogradVariant::f4x4));
  if (im2col_cost <= std::min(f2x2_cost, f4x4_cost)) return std::nullopt;

  const bool is_tiny_image = tiles(small_edge) <= kTinyImageTiles;
  if (is_tiny_image && filters.element_count().sample() > kMostWeightsOnTinyImage)
    return std::nullopt;
  // With so few taps, a smaller saving would not pay for the transforms.
  if (is_oblong && 2 * f4x4_cost > im2col_cost) return std::nullopt;
  return f2x2_cost < f4x4_cost ? WinogradVariant::f2x2 : WinogradVariant::f4x4;
}

std::vector<int64_t> likely_shape(const ir::Step& step) {
  std::vector<int64_t> shape = samples(step.core.shape());
  if (!step.core.dim(0).is_constant()) shape[0] = 1;
  return shape;
}

bool has_fixed_image(const ir::Step& step) {
  return is_constant(Shape(step.core.shape().begin() + 1, step.core.shape().end()));
}

WinogradTiles::WinogradTiles(const Setup& setup, WinogradVariant variant)
    : image_(setup, setup.step.core.as<ir::Conv>()->window),
      edge_(edge_of(variant)),
      down_(ceil_div(image_->output[1], edge_)),
      across_(ceil_div(image_->output[2], edge_)),
      tiling_{Split::at_most(kMostTiles / across_, image_->batch * down_),
              Split::at_most(kMostFilters, image_->output_channels, simd::routines().panel_width)} {
  spread(tiling_, 1, across_ * points() * image_->input_channels, setup.threads);
}

int64_t WinogradTiles::first_pixel(int64_t row) const {
  return (row / down_ * image_->output[1] + row % down_ * edge_) * image_->output[2];
}

MatrixBlock WinogradTiles::block(int64_t task) const {
  const MatrixBlock part = tiling_[task];
  const int64_t first = first_pixel(part.row);
  return {first, first_pixel(part.row + part.rows) - first, part.column, part.columns};
}

}  // namespace headrace::cpu

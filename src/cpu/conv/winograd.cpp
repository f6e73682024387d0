// Winograd's method on floats, with the direct method for what fails its check.
#include <algorithm>
#include <array>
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
  const int64_t width = simd::routines().panel_width;
  const int64_t size = packed_size(channels, filters);
  const auto transform = filter_transform(variant);
  const Matrix by_column = as_matrix(elements.data(), elements.dtype(), 9 * channels).transposed();
  Tensor packed = store.allocate(DType::f32, {count_points(edge_of(variant)), size});
  const int64_t tap_size = channels * width;
  std::vector<float> taps(9 * tap_size);
  std::vector<double> line(3 * tap_size);
  for (int64_t filter = 0; filter < filters; filter += width) {
    pack_panels(by_column.from(0, filter), 9 * channels, std::min(width, filters - filter),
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

/// The filters as `[O, 3, 3, C]`. They replace their source, so they cost no memory.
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

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Setup& setup, WinogradVariant variant)
      : tiles_(setup, variant),
        epilogue_(setup, Epilogue::Mode::finishing),
        transforms_(variant == WinogradVariant::f2x2 ? simd::routines().winograd_of_2
                                                     : simd::routines().winograd_of_4),
        weights_(winograd_weights(setup.step, setup.weights, variant)),
        check_(gains_of(setup.step, setup.weights), tiles_.image()->input_channels, variant),
        direct_(direct_filters(setup.step, setup.weights), variant),
        zeros_(tiles_.image()->input_channels) {}

  void run(const Frame& frame) const override {
    tiles_.image().widen(frame);
    frame.for_each(tiles_.tasks(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tiles_.block(task);
      const Rows<float> sums = epilogue_.place(frame, workspace, block);
      tiles_.for_each_run(task, [&](int64_t first, int64_t count) {
        run_tiles(frame, workspace, first, count, block, sums);
      });
      epilogue_.complete(frame, workspace, block, sums);
    });
  }

 private:
  template <class T>
  using ForEachTile = std::array<T, WinogradTiles::kMostTiles>;

  void run_tiles(const Frame& frame, Workspace& workspace, int64_t first, int64_t count,
                 const MatrixBlock& block, Rows<float> sums) const {
    const simd::Routines& routines = simd::routines();
    const int64_t channels = tiles_.image()->input_channels;
    const int64_t width = routines.panel_width;
    const auto inputs = tiles_.points_in<float>(workspace.left, count * channels);
    const auto products = tiles_.points_in<float>(workspace.partial, count * block.columns);
    ForEachTile<WinogradTiles::Sources<float>> sources;  // NOLINT(*-member-init)
    ForEachTile<simd::WinogradTile> results;             // NOLINT(*-member-init)
    ForEachTile<float> energies;                         // NOLINT(*-member-init)
    ForEachTile<std::optional<float>> noise_scales;
    for (int64_t i = 0; i < count; ++i) {
      tiles_.find_sources(tiles_.image().pixels(frame), zeros_.data(), first + i, sources[i]);
      results[i] = tiles_.results(first + i, block);
      energies[i] = transforms_.input(sources[i].data(), channels, check_.channel_gains(),
                                      inputs.from(0, i * channels));
    }
    for (int64_t i = 0; i < count; ++i)
      noise_scales[i] = check_.noise_scale(sources[i].data(), energies[i], results[i]);
    const Rows<const float> panels{
        static_cast<const float*>(weights_.data()) + block.column * channels,
        weights_.shape().back()};
    for (int64_t point = 0; point < tiles_.points(); ++point) {
      routines.multiply({.rows = count,
                         .columns = block.columns,
                         .k_size = channels,
                         .a = {inputs[point], channels},
                         .b = {panels[point], width, width * channels},
                         .c = {products[point], block.columns},
                         .upcoming = panels[(point + 1) % tiles_.points()]});
    }
    const simd::Finish finish = epilogue_.finish(frame, block);
    auto* doubts = workspace.right.get<simd::WinogradResult>(tiles_.points() * block.columns);
    const float* noise = check_.noise() + block.column;
    for (int64_t i = 0; i < count; ++i) {
      const DirectTiles::Job job{sources[i].data(), results[i], block, sums, finish};
      const std::optional<float> scale = noise_scales[i];
      if (!scale) {
        direct_.compute_tile(job, workspace.left);
        continue;
      }
      const int64_t listed = transforms_.output(products.from(0, i * block.columns), block.columns,
                                                results[i], sums, finish, {noise, *scale, doubts});
      for (const simd::WinogradResult& result : std::span(doubts, listed))
        direct_.compute_result(job, result, workspace.left);
    }
  }

  WinogradTiles tiles_;
  Epilogue epilogue_;
  simd::WinogradTransforms transforms_;
  Tensor weights_;
  WinogradCheck check_;
  DirectTiles direct_;
  std::vector<float> zeros_;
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

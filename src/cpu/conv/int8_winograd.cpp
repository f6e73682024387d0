// Winograd's method on uint8 by int8, exactly. simd/int8_winograd.h says how.
#include <algorithm>
#include <array>
#include <vector>

#include "base/elements.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

using TapFactors = std::array<int, 3>;

/// For each point along an axis, what it weighs the taps by: its powers.
std::vector<TapFactors> filter_transform(WinogradVariant variant) {
  std::vector<TapFactors> rows{{1, 0, 0}, {1, 1, 1}, {1, -1, 1}};
  if (variant == WinogradVariant::f4x4) rows.insert(rows.end(), {{1, 2, 4}, {1, -2, 4}});
  rows.push_back({0, 0, 1});
  return rows;
}

/// `[point][panel][pair of channels][Routines::panel_width][2]`
Tensor transform_filters(const Tensor& elements, WinogradVariant variant,
                         plan::WeightStore& store) {
  const int64_t filters = elements.shape().front(), channels = elements.shape().back();
  const int64_t width = simd::routines().panel_width;
  const int64_t even_channels = round_up(channels, 2);
  const int64_t size = packed_size(even_channels, filters);
  const int64_t tap_size = even_channels * width;
  const auto transform = filter_transform(variant);
  Tensor packed = store.allocate(DType::i16, {count_points(edge_of(variant)), size});
  std::vector<int16_t> taps(9 * tap_size), line(3 * tap_size);
  const auto weigh = [](const TapFactors& by, const int16_t* three, int64_t count,
                        int16_t* target) {
    for (int64_t i = 0; i < count; ++i) {
      target[i] = static_cast<int16_t>(by[0] * three[i] + by[1] * three[count + i] +
                                       by[2] * three[2 * count + i]);
    }
  };
  const auto* source = static_cast<const int8_t*>(elements.data());
  for (int64_t first = 0; first < filters; first += width) {
    std::ranges::fill(taps, 0);
    for (int64_t filter = 0; filter < std::min(width, filters - first); ++filter) {
      for (int64_t tap = 0; tap < 9; ++tap, source += channels) {
        for (int64_t c = 0; c < channels; ++c)
          taps[tap * tap_size + (c & ~1) * width + 2 * filter + (c & 1)] = int16_t{source[c]};
      }
    }
    int16_t* target = packed.elements<int16_t>().data() + first * even_channels;
    for (const TapFactors& down : transform) {
      weigh(down, taps.data(), 3 * tap_size, line.data());
      for (const TapFactors& across : transform) {
        weigh(across, line.data(), tap_size, target);
        target += size;
      }
    }
  }
  return packed;
}

/// The furthest from zero that any image could take a result.
int64_t largest_result(const ir::Value& filters, plan::WeightStore& store) {
  const auto find = [](const Tensor& elements) {
    const int64_t count = elements.shape().front();
    const int64_t size = elements.element_count() / count;
    int64_t largest = 0;
    for (int64_t filter = 0; filter < count; ++filter) {
      int64_t above = 0, below = 0;
      for (const int8_t weight : elements.elements<int8_t>().subspan(filter * size, size)) {
        above += std::max<int>(weight, 0);
        below -= std::min<int>(weight, 0);
      }
      largest = std::max({largest, above, below});
    }
    return from_integers(DType::i64, {}, std::vector{largest * UINT8_MAX});
  };
  return store.get(filters, "largest result", find).elements<int64_t>().front();
}

const simd::Int8WinogradRoutines& routines_for(WinogradVariant variant) {
  return variant == WinogradVariant::f2x2 ? simd::routines().int8_winograd_of_2
                                          : simd::routines().int8_winograd_of_4;
}

class Int8WinogradKernel final : public Kernel {
 public:
  Int8WinogradKernel(const Setup& setup, WinogradVariant variant)
      : tiles_(setup, variant),
        epilogue_(setup, Epilogue::Mode::plain),
        routines_(routines_for(variant)),
        weights_(int8_winograd_weights(setup.step, setup.weights, variant)),
        zeros_(tiles_.image()->input_channels) {}

  void run(const Frame& frame) const override {
    frame.for_each(tiles_.tasks(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tiles_.block(task);
      const int64_t stride = round_up(block.columns, simd::routines().panel_width);
      const Rows<int32_t> sums{workspace.sums.get<int32_t>(block.rows * stride), stride};
      tiles_.for_each_run(task, [&](int64_t first, int64_t count) {
        run_tiles(frame, workspace, first, count, block, sums);
      });
      epilogue_.complete(frame, workspace, block, as_matrix(sums.data, DType::i32, stride));
    });
  }

 private:
  // With an odd number of channels, what lies after the last meets weights of zero.
  void run_tiles(const Frame& frame, Workspace& workspace, int64_t first, int64_t count,
                 const MatrixBlock& block, Rows<int32_t> sums) const {
    const int64_t channels = tiles_.image()->input_channels;
    const int64_t even_channels = round_up(channels, 2);
    const auto inputs = tiles_.points_in<int16_t>(workspace.left, count * even_channels);
    const auto products = tiles_.points_in<int32_t>(workspace.partial, count * sums.stride);
    for (int64_t i = 0; i < count; ++i) {
      WinogradTiles::Sources<uint8_t> sources;  // NOLINT(*-member-init)
      tiles_.find_sources(tiles_.image().stored_pixels<uint8_t>(frame), zeros_.data(),
                          tiles_.corner_of(first + i), sources);
      routines_.input(sources.data(), channels, inputs.from(0, i * even_channels));
    }
    const Rows<const int16_t> panels{
        static_cast<const int16_t*>(weights_.data()) + block.column * even_channels,
        weights_.shape().back()};
    for (int64_t point = 0; point < tiles_.points(); ++point) {
      routines_.multiply({.rows = count,
                          .columns = block.columns,
                          .groups = even_channels / 2,
                          .a = {reinterpret_cast<const uint8_t*>(inputs[point]),
                                even_channels * int64_t{sizeof(int16_t)}},
                          .b = reinterpret_cast<const int8_t*>(panels[point]),
                          .c = {products[point], sums.stride},
                          .spare = nullptr});
    }
    for (int64_t i = 0; i < count; ++i) {
      routines_.output(products.from(0, i * sums.stride), block.columns,
                       tiles_.results(tiles_.corner_of(first + i), block), sums);
    }
  }

  WinogradTiles tiles_;
  Epilogue epilogue_;
  simd::Int8WinogradRoutines routines_;
  Tensor weights_;
  std::vector<uint8_t> zeros_;
};

}  // namespace

std::optional<WinogradVariant> choose_int8_winograd(const ir::Step& step,
                                                    std::span<const int64_t> shape,
                                                    plan::WeightStore& weights) {
  if (!step.core.is<ir::Conv>() || routines_for(WinogradVariant::f2x2).multiply == nullptr)
    return std::nullopt;
  const ir::Value& filters = step.operands[1].value;
  const int64_t int16_lanes = 2 * simd::routines().lanes;
  if (filters.dim(-1).sample() < int16_lanes) return std::nullopt;
  const auto fastest = choose_winograd(step, shape);
  if (!fastest) return std::nullopt;
  const int64_t largest = largest_result(filters, weights);
  for (const WinogradVariant variant : {*fastest, WinogradVariant::f2x2}) {
    if (largest <= routines_for(variant).largest_result) return variant;
  }
  return std::nullopt;
}

Tensor int8_winograd_weights(const ir::Step& step, plan::WeightStore& weights,
                             WinogradVariant variant) {
  return weights.get(
      step.operands[1].value, "int8 winograd " + std::to_string(edge_of(variant)),
      [&](const Tensor& elements) { return transform_filters(elements, variant, weights); });
}

std::unique_ptr<Kernel> make_int8_winograd(const Setup& setup, WinogradVariant variant) {
  return std::make_unique<Int8WinogradKernel>(setup, variant);
}

}  // namespace headrace::cpu

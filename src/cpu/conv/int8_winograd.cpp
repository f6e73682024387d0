// Winograd's method on bytes, exactly. simd/byte_winograd.h says how.
#include <algorithm>
#include <array>
#include <vector>

#include "base/elements.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

using Taps = std::array<int, 3>;

/// For each point along an axis, what it weighs the taps by: its powers.
std::vector<Taps> filter_transform(int edge) {
  std::vector<Taps> rows{{1, 0, 0}, {1, 1, 1}, {1, -1, 1}};
  if (edge == 4) rows.insert(rows.end(), {{1, 2, 4}, {1, -2, 4}});
  rows.push_back({0, 0, 1});
  return rows;
}

/// `[point][panel][pair of channels][Routines::panel_width][2]`
Tensor transform_filters(const Tensor& elements, int edge, plan::WeightStore& store) {
  const int64_t filters = elements.shape().front(), channels = elements.shape().back();
  const int64_t width = simd::routines().panel_width, depth = round_up(channels, 2);
  const int64_t size = packed_size(depth, filters), tap_size = depth * width;
  const auto transform = filter_transform(edge);
  Tensor packed = store.allocate(DType::i16, {count_points(edge), size});
  std::vector<int16_t> taps(9 * tap_size), line(3 * tap_size);
  const auto weigh = [](const Taps& by, const int16_t* three, int64_t count, int16_t* target) {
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
    int16_t* target = packed.elements<int16_t>().data() + first * depth;
    for (const Taps& down : transform) {
      weigh(down, taps.data(), 3 * tap_size, line.data());
      for (const Taps& across : transform) {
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
    const int64_t count = elements.shape().front(), size = elements.element_count() / count;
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

const simd::ByteWinograd& routines_for(int edge) {
  return edge == 2 ? simd::routines().byte_winograd_of_2 : simd::routines().byte_winograd_of_4;
}

class ByteWinograd final : public Kernel {
 public:
  ByteWinograd(const Setup& setup, int edge)
      : tiles_(setup, edge),

        epilogue_(setup, Epilogue::Mode::plain),
        routines_(routines_for(edge)),
        weights_(byte_winograd_weights(setup.step, setup.weights, edge)),
        zeros_(tiles_.image()->input_channels) {}

  void run(const Frame& frame) const override {
    frame.for_each(tiles_.tasks(), [&](int64_t task, Workspace& workspace) {
      const Block block = tiles_.block(task);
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
                 const Block& block, Rows<int32_t> sums) const {
    const int64_t channels = tiles_.image()->input_channels, depth = round_up(channels, 2);
    const auto inputs = tiles_.points_in<int16_t>(workspace.left, count * depth);
    const auto products = tiles_.points_in<int32_t>(workspace.partial, count * sums.stride);
    for (int64_t i = 0; i < count; ++i) {
      const auto sources =
          tiles_.sources(tiles_.image().stored_pixels<uint8_t>(frame), zeros_.data(), first + i);
      routines_.input(sources.data(), channels, inputs.from(0, i * depth));
    }
    const Rows<const int16_t> panels{
        static_cast<const int16_t*>(weights_.data()) + block.column * depth,
        weights_.shape().back()};
    for (int64_t point = 0; point < tiles_.points(); ++point) {
      routines_.multiply(
          {count,
           block.columns,
           depth / 2,
           {reinterpret_cast<const uint8_t*>(inputs[point]), depth * int64_t{sizeof(int16_t)}},
           reinterpret_cast<const int8_t*>(panels[point]),
           {products[point], sums.stride},
           nullptr});
    }
    for (int64_t i = 0; i < count; ++i) {
      routines_.output(products.from(0, i * sums.stride), block.columns,
                       tiles_.results(first + i, block), sums);
    }
  }

  WinogradTiles tiles_;

  Epilogue epilogue_;
  simd::ByteWinograd routines_;
  Tensor weights_;
  std::vector<uint8_t> zeros_;
};

}  // namespace

int byte_winograd_edge(const ir::Step& step, std::span<const int64_t> shape,
                       plan::WeightStore& weights) {
  if (!step.core.is<ir::Conv>() || routines_for(2).multiply == nullptr) return 0;
  const ir::Value& filters = step.operands[1].value;
  if (filters.dim(-1).sample() < 2 * simd::routines().lanes) return 0;  // Less than a vector.
  int edge = winograd_edge(step, shape);
  while (edge != 0 && largest_result(filters, weights) > routines_for(edge).largest_result)
    edge -= 2;
  return edge;
}

Tensor byte_winograd_weights(const ir::Step& step, plan::WeightStore& weights, int edge) {
  return weights.get(
      step.operands[1].value, "byte winograd " + std::to_string(edge),
      [&](const Tensor& elements) { return transform_filters(elements, edge, weights); });
}

std::unique_ptr<Kernel> make_byte_winograd(const Setup& setup, int edge) {
  return std::make_unique<ByteWinograd>(setup, edge);
}

}  // namespace headrace::cpu

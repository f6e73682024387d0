#include "cuda/codegen/hopper_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/memory.h"

namespace headrace::cuda {
namespace {

// Small tiles leave half of a multiprocessor free, for the next kernel to start loading weights in.
constexpr auto kTiles = std::to_array<HopperTile>({
    {.rows = 128, .columns = 128, .stages = 6, .takers = 2},
    {.rows = 128, .columns = 64, .stages = 8, .takers = 2},
    {.rows = 64, .columns = 128, .stages = 4, .blocks_per_multiprocessor = 2},
    {.rows = 64, .columns = 64, .stages = 6, .blocks_per_multiprocessor = 2},
    {.rows = 64, .columns = 64, .stages = 3, .blocks_per_multiprocessor = 4},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2},

    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split = 2},
    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split = 4},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split = 2},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split = 4},
    {.rows = 128, .columns = 128, .stages = 6, .takers = 2, .pair = 2},
    {.rows = 64, .columns = 192, .stages = 6, .takers = 2, .pair = 2},

    {.rows = 128, .columns = 192, .stages = 5, .sharers = 2, .pair = 2},
    {.rows = 128, .columns = 96, .stages = 7, .takers = 2},
    {.rows = 64, .columns = 128, .stages = 8, .takers = 2, .pair = 2},
    {.rows = 128, .columns = 64, .stages = 8, .sharers = 2},
});

}  // namespace

int HopperTile::shared_bytes() const {
  constexpr int kAlignment = 1024, kBarrierBytes = 16;
  const int exchange = split > 1 ? rows * columns * 4 : 0;
  return kAlignment + stages * ((rows + columns) * 128 + kBarrierBytes) + exchange;
}

std::span<const HopperTile> hopper_tiles() { return kTiles; }

// The constants are fitted to what bench/gpu_steps measures on an H200.
double estimate_time(const HopperTile& tile, const ProductSize& size, int multiprocessors) {
  const int64_t blocks = round_up(ceil_div(size.rows, tile.rows), tile.pair) *
                         ceil_div(size.columns, tile.columns) * tile.split;
  const double load = static_cast<double>(blocks) / multiprocessors, turns = std::ceil(load);
  const int64_t lines_loaded = std::min<int64_t>(tile.rows, size.rows) + tile.columns / tile.pair;
  const auto lines = static_cast<double>(lines_loaded);

  // A step is bound by the tensor cores, by L2's bandwidth, or by its latency.
  const double step =
      std::max({9.2e-6 * tile.rows * (tile.columns + 32), lines * (2.5e-5 + 8.4e-4 * load / turns),
                0.894 / tile.stages / std::min<double>(turns, tile.blocks_per_multiprocessor)});
  const double mainloop = static_cast<double>(ceil_div(size.steps, tile.split)) * step;
  const double epilogue =
      0.05 + (4.83e-5 + 6.3e-6 * size.epilogue_weight) * tile.rows * tile.columns / tile.sharers;
  const double rounds = std::ceil(turns / (tile.takers * tile.blocks_per_multiprocessor));

  double clusters = tile.pair > 1 ? 0.95 : 0;
  if (tile.split > 1) clusters = 0.47 + 0.99 * std::max(load - 0.75, 0.0);
  return std::max(turns * mainloop + epilogue, rounds * (mainloop + epilogue)) + clusters;
}

}  // namespace headrace::cuda

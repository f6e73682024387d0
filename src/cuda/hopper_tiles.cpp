#include "cuda/hopper_tiles.h"

#include <algorithm>
#include <array>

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
    {.rows = 64, .columns = 32, .stages = 3, .blocks_per_multiprocessor = 4},
    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split = 2},
    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split = 4},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split = 2},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split = 4},
    {.rows = 128, .columns = 128, .stages = 6, .takers = 2, .pair = 2},
    {.rows = 64, .columns = 192, .stages = 6, .takers = 2, .pair = 2},
    {.rows = 128, .columns = 256, .stages = 4, .sharers = 2, .pair = 2},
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

double estimate_time(const HopperTile& tile, const ProductSize& size, int multiprocessors) {
  const int64_t blocks =
      ceil_div(size.rows, tile.rows) * ceil_div(size.columns, tile.columns) * tile.split;
  const auto turns = static_cast<double>(ceil_div(blocks, multiprocessors));
  const auto steps = static_cast<double>(ceil_div(size.steps, tile.split));
  const double lines =
      static_cast<double>(std::min<int64_t>(tile.rows, size.rows + 16)) + tile.columns;
  const double mainloop = steps * lines * 128 / 90e3;
  const double epilogue = tile.rows * tile.columns / 10e3;
  const int overlap = tile.takers * tile.blocks_per_multiprocessor;
  return turns * std::max(mainloop, (mainloop + epilogue) / overlap) + epilogue +
         (tile.split * tile.pair > 1 ? 1.0 : 0.0);
}

}  // namespace headrace::cuda

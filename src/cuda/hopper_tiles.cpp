#include "cuda/hopper_tiles.h"

#include <algorithm>
#include <array>

#include "base/memory.h"

namespace headrace::cuda {
namespace {

// Small tiles leave half of a multiprocessor free, for the next kernel to start loading weights in.
constexpr auto kTiles = std::to_array<HopperTile>({
    {128, 128, 6, 2, 1, 1},
    {128, 64, 8, 2, 1, 1},
    {64, 128, 4, 1, 1, 2},
    {64, 64, 6, 1, 1, 2},
    {64, 64, 3, 1, 1, 4},
    {64, 32, 8, 1, 1, 2},
    {64, 32, 3, 1, 1, 4},
    {64, 128, 3, 1, 2, 2},
    {64, 64, 5, 1, 2, 2},
    {64, 64, 5, 1, 4, 2},
    {64, 32, 8, 1, 2, 2},
    {64, 32, 8, 1, 4, 2},
    {128, 128, 3, 1, 1, 2},
});

}  // namespace

int HopperTile::shared_bytes() const {
  constexpr int kAlignment = 1024, kBarrierBytes = 16;
  const int exchange = split > 1 ? rows * columns * 4 : 0;
  return kAlignment + stages * ((rows + columns) * 128 + kBarrierBytes) + exchange;
}

std::span<const HopperTile> hopper_tiles() { return kTiles; }

double estimate_time(const HopperTile& tile, const ProductSize& size, int multiprocessors) {
  const int64_t blocks = ceil_div(size.rows, tile.rows) * ceil_div(size.columns, tile.columns) * tile.split;
  const auto turns = static_cast<double>(ceil_div(blocks, multiprocessors));
  const auto steps = static_cast<double>(ceil_div(size.steps, tile.split));
  const double lines = static_cast<double>(std::min<int64_t>(tile.rows, size.rows + 16)) + tile.columns;
  const double mainloop = steps * lines * 128 / 90e3;
  const double epilogue = tile.rows * tile.columns / 10e3;
  const int overlap = tile.consumers * tile.blocks_per_multiprocessor;
  return turns * std::max(mainloop, (mainloop + epilogue) / overlap) + epilogue + (tile.split > 1 ? 1.0 : 0.0);
}

}  // namespace headrace::cuda

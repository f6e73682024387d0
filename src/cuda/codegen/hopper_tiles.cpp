#include "cuda/codegen/hopper_tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/memory.h"
#include "base/text.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {
namespace {

// Small tiles leave half of a multiprocessor free, for the next kernel to start loading weights in.
constexpr auto kTiles = std::to_array<HopperTile>({
    {.rows = 128, .columns = 128, .stages = 6, .ping_pong = 2},
    {.rows = 128, .columns = 64, .stages = 8, .ping_pong = 2},
    {.rows = 64, .columns = 128, .stages = 4, .blocks_per_multiprocessor = 2},
    {.rows = 64, .columns = 64, .stages = 6, .blocks_per_multiprocessor = 2},
    {.rows = 64, .columns = 64, .stages = 3, .blocks_per_multiprocessor = 4},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2},

    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split_k = 2},
    {.rows = 64, .columns = 64, .stages = 5, .blocks_per_multiprocessor = 2, .split_k = 4},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split_k = 2},
    {.rows = 64, .columns = 32, .stages = 8, .blocks_per_multiprocessor = 2, .split_k = 4},
    {.rows = 128, .columns = 128, .stages = 6, .ping_pong = 2, .multicast = 2},
    {.rows = 64, .columns = 192, .stages = 6, .ping_pong = 2, .multicast = 2},

    {.rows = 128, .columns = 192, .stages = 5, .cooperative = 2, .multicast = 2},
    {.rows = 128, .columns = 256, .stages = 4, .cooperative = 2, .multicast = 2},
    {.rows = 128, .columns = 96, .stages = 7, .ping_pong = 2},
    {.rows = 64, .columns = 128, .stages = 8, .ping_pong = 2, .multicast = 2},
    {.rows = 128, .columns = 64, .stages = 8, .cooperative = 2},
});

// The rest is fitted to what bench/cuda/steps.cpp measures on an H200. Times are in microseconds.

// One step of the main loop. A line is `kStepBytes` of one row or column.
constexpr double kWgmmaTimePerElement = 9.2e-6;
constexpr int kWgmmaOverheadColumns = 32;
constexpr double kLoadTimePerLine = 2.5e-5;
constexpr double kL2TimePerLineWhenAllLoad = 8.4e-4;
constexpr double kLoadLatency = 0.894;

constexpr double kEpilogueLatency = 0.05;
constexpr double kStoreTimePerElement = 4.83e-5;
constexpr double kTimePerAddition = 6.3e-6;

constexpr double kMulticastTime = 0.95;
constexpr double kSplitKTime = 0.47;
constexpr double kSplitKFreeLoad = 0.75;  ///< In tiles for each multiprocessor.
constexpr double kSplitKTimePerExcessLoad = 0.99;

/// `load` is the mean number of tiles for each multiprocessor, and `waves` the largest.
double step_time(const HopperTile& tile, const MatMulSize& size, double load, double waves) {
  const double wgmma_bound =
      kWgmmaTimePerElement * tile.rows * (tile.columns + kWgmmaOverheadColumns);

  const int64_t lines = std::min<int64_t>(tile.rows, size.rows) + tile.columns / tile.multicast;
  const double time_per_line = kLoadTimePerLine + kL2TimePerLineWhenAllLoad * load / waves;
  const double bandwidth_bound = static_cast<double>(lines) * time_per_line;

  const double resident_blocks = std::min<double>(waves, tile.blocks_per_multiprocessor);
  const double latency_bound = kLoadLatency / tile.stages / resident_blocks;

  return std::max({wgmma_bound, bandwidth_bound, latency_bound});
}

double epilogue_time(const HopperTile& tile, const MatMulSize& size) {
  const double time_per_element = kStoreTimePerElement + kTimePerAddition * size.epilogue_additions;
  return kEpilogueLatency + time_per_element * tile.rows * tile.columns / tile.cooperative;
}

double cluster_time(const HopperTile& tile, double load) {
  if (tile.split_k > 1)
    return kSplitKTime + kSplitKTimePerExcessLoad * std::max(load - kSplitKFreeLoad, 0.0);
  return tile.multicast > 1 ? kMulticastTime : 0;
}

/// Only the order of estimates matters.
double estimate_microseconds(const HopperTile& tile, const MatMulSize& size, int multiprocessors) {
  const int64_t row_tiles = round_up(ceil_div(size.rows, tile.rows), tile.multicast);
  const int64_t tiles =
      size.batches * row_tiles * ceil_div(size.columns, tile.columns) * tile.split_k;
  const double load = static_cast<double>(tiles) / multiprocessors;
  const double waves = std::ceil(load);

  const auto steps = static_cast<double>(ceil_div(size.steps, tile.split_k));
  const double main_loop = steps * step_time(tile, size, load, waves);
  const double epilogue = epilogue_time(tile, size);

  // A multiprocessor runs one main loop at a time, and each of its warpgroups one tile at a time.
  const double tiles_per_warpgroup =
      std::ceil(waves / (tile.ping_pong * tile.blocks_per_multiprocessor));
  const double multiprocessor_bound = waves * main_loop + epilogue;
  const double warpgroup_bound = tiles_per_warpgroup * (main_loop + epilogue);
  return std::max(multiprocessor_bound, warpgroup_bound) + cluster_time(tile, load);
}

}  // namespace

// Beside two consumers the producer is a whole warpgroup, so that it can give them its registers.
int HopperTile::threads() const {
  const int consumers = cooperative * ping_pong;
  const int producer_threads = consumers == 2 ? kWarpgroupThreads : kWarpThreads;
  return consumers * kWarpgroupThreads + producer_threads;
}

int HopperTile::shared_bytes() const {
  constexpr int kBarrierBytesPerStage = 16;
  constexpr int kSumBytes = 4;
  const int stage_bytes = (loaded_rows() + columns) * kStepBytes + kBarrierBytesPerStage;
  const int exchange_bytes = split_k > 1 ? rows * columns * kSumBytes : 0;
  return kSwizzleAlignmentBytes + stages * stage_bytes + exchange_bytes;
}

std::string HopperTile::name() const {
  std::string name = text("wgmma{}x{}/stages{}", rows, columns, stages);
  if (cooperative > 1) name += "/cooperative";
  if (ping_pong > 1) name += "/pingpong";
  if (split_k > 1) name += text("/splitk{}", split_k);
  if (multicast > 1) name += "/multicast";
  if (few_rows > 0) name += text("/rows{}", few_rows);
  return name;
}

std::span<const HopperTile> hopper_tiles() { return kTiles; }

HopperTile few_rows_tile(int64_t rows, int columns, int split_k) {
  constexpr int kHalfOfSharedMemory = 112 << 10;
  HopperTile tile{.rows = 64,
                  .columns = columns,
                  .stages = 1,
                  .blocks_per_multiprocessor = 2,
                  .split_k = split_k,
                  .few_rows = static_cast<int>(std::bit_ceil(std::max<uint64_t>(rows, 8)))};
  while (tile.shared_bytes() <= kHalfOfSharedMemory) ++tile.stages;
  --tile.stages;
  return tile;
}

// As many blocks as are resident at once: fewer would be packed on some of the multiprocessors.
HopperTile choose_few_rows_tile(const MatMulSize& size, int multiprocessors) {
  const int columns = size.columns * size.steps * kStepBytes >= kLeastStreamedBytes ? 64 : 32;
  constexpr int kLargestSplit = 4;
  constexpr int64_t kFewestStepsPerSplit = 3;
  int split_k = 1;
  while (ceil_div(size.columns, columns) * split_k <= multiprocessors && split_k < kLargestSplit &&
         size.steps >= 2 * kFewestStepsPerSplit * split_k) {
    split_k *= 2;
  }
  return few_rows_tile(size.rows, columns, split_k);
}

HopperTile fastest_tile(const MatMulSize& size, int multiprocessors,
                        const std::function<bool(const HopperTile&)>& suits) {
  return std::ranges::min(kTiles, {}, [&](const HopperTile& tile) {
    return suits(tile) ? estimate_microseconds(tile, size, multiprocessors) : HUGE_VAL;
  });
}

}  // namespace headrace::cuda

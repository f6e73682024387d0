// The tilings of kernels/matmul_hopper.cuh, and the choice among them.
#pragma once

#include <cstdint>
#include <span>

namespace headrace::cuda {

struct HopperTile {
  int rows;
  int columns;
  int stages;
  int blocks_per_multiprocessor = 1;
  int sharers = 1;  ///< Warpgroups that share the rows of each tile.
  int takers = 1;   ///< Warpgroups that take turns at tiles.
  int split = 1;    ///< Blocks of a cluster that share a tile's depth.
  int pair = 1;     ///< Blocks of a cluster that share their weights.

  int threads() const { return sharers * takers == 2 ? 384 : 160; }
  int shared_bytes() const;
};

std::span<const HopperTile> hopper_tiles();

struct ProductSize {
  int64_t rows;
  int64_t columns;
  int64_t steps;  ///< Of 128 bytes along the depth.
  int epilogue_weight;
};

/// The time that a product should take, in microseconds. Only the order of estimates matters.
double estimate_time(const HopperTile& tile, const ProductSize& size, int multiprocessors);

}  // namespace headrace::cuda

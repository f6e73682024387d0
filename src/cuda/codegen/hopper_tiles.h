// The tilings of kernels/matmul_hopper.cuh, and the choice among them.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace headrace::cuda {

struct HopperTile {
  int rows;
  int columns;
  int stages;
  int blocks_per_multiprocessor = 1;
  int cooperative = 1;  ///< Warpgroups that share the rows of each tile.
  int ping_pong = 1;    ///< Warpgroups that take turns at tiles.
  int split_k = 1;      ///< Blocks of a cluster that share a tile's K.
  int multicast = 1;    ///< Blocks of a cluster that share each load of the weights.

  int threads() const;
  int shared_bytes() const;

  /// Such as "wgmma128x128/stages6/pingpong/multicast".
  std::string name() const;
  bool operator==(const HopperTile&) const = default;
};

std::span<const HopperTile> hopper_tiles();

struct MatMulSize {
  int64_t rows;
  int64_t columns;
  int64_t steps;           ///< Of `kStepBytes` along K.
  int epilogue_additions;  ///< The epilogue's work for each element.
};

/// The time that a matmul should take. Only the order of estimates matters.
double estimate_microseconds(const HopperTile& tile, const MatMulSize& size, int multiprocessors);

}  // namespace headrace::cuda

// The tilings of kernels/matmul_hopper.cuh, and the choice among them.
#pragma once

#include <cstdint>
#include <functional>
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
  /// Unless 0, the matmul has no more rows than this, and only these are loaded: TMA is slow to
  /// fill the others with zeros, and the stages are better spent on weights.
  int few_rows = 0;

  int loaded_rows() const { return few_rows > 0 ? few_rows : rows; }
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
  int64_t batches = 1;
};

inline constexpr int64_t kMostFewRows = 32;
/// Over a shorter K, splitting it costs more than it saves.
inline constexpr int64_t kFewestStepsForFewRows = 12;

/// For a matmul of up to `kMostFewRows` rows, whose time is that of reading its weights.
HopperTile few_rows_tile(int64_t rows, int columns, int split_k);
HopperTile choose_few_rows_tile(const MatMulSize& size, int multiprocessors);

/// By an estimate of its time, among the `hopper_tiles` that suit.
HopperTile fastest_tile(const MatMulSize& size, int multiprocessors,
                        const std::function<bool(const HopperTile&)>& suits);

}  // namespace headrace::cuda

// Products with constant weights on Hopper. One thread keeps the copy engine filling a ring of
// stages, and warpgroups multiply from it. A block walks over many tiles. Two warpgroups either
// share a large tile, or take turns so that one's epilogue hides behind the other's products. The
// blocks of a cluster either pair up to load weights once for two tiles, or split one tile's depth.
//
// The weights are `[column][depth]`, with columns in the order of `column_fed_at`.
#pragma once

#include "hopper.cuh"
#include "matmul_epilogue.cuh"
#include "window.cuh"

/// Rows of a matrix.
struct MatrixRows {
  __forceinline__ void seek(Index first_row) { row = first_row; }

  template <int kTileDepth>
  __forceinline__ void copy(u32 target, const TensorMap* map, int step, Barrier done) const {
    copy_box(target, map, step * kTileDepth, row, done);
  }

  int row;
};

/// Rows of a convolution. Each tap takes `kStepsPerTap` steps, the last padded with zeros.
template <class Geometry, int kStepsPerTap>
struct WindowRows {
  __forceinline__ void seek(Index first_row) { origin = {geometry, first_row}; }

  template <int kTileDepth>
  __forceinline__ void copy(u32 target, const TensorMap* map, int step, Barrier done) const {
    const int tap = step / kStepsPerTap;
    copy_taps(target, map, step % kStepsPerTap * kTileDepth, origin.x, origin.y, origin.image,
              tap % Geometry::kSizeX * Geometry::kDilationX,
              tap / Geometry::kSizeX * Geometry::kDilationY, done);
  }

  Geometry geometry;
  WindowOrigin<Geometry> origin;
};

template <class Problem>
class HopperProduct {
 public:
  __forceinline__ HopperProduct(Problem problem, char* shared)
      : problem_(problem),
        shared_(shared + -shared_address(shared) % 1024),
        stages_(shared_address(shared_)),
        row_tiles_(ceil_div(problem.rows(), kRows * kPair)),
        first_step_(blockIdx.x % kSplit * Problem::kSteps / kSplit),
        end_step_((blockIdx.x % kSplit + 1) * Problem::kSteps / kSplit) {}

  template <class Rows, class Epilogue>
  __forceinline__ void run(Rows rows, Epilogue epilogue) const {
    const bool is_producer = threadIdx.x == 128 * kConsumers;
    if (is_producer) {
      prefetch_map(problem_.a());
      prefetch_map(problem_.b());
      for (int stage = 0; stage < kStages; ++stage) {
        filled(stage).initialise(1);
        drained(stage).initialise(4 * kSharers * kPair);
      }
      publish_to_async_units();
    }
    __syncthreads();
    if constexpr (kCluster > 1) arrive_in_cluster();
    if constexpr (kPair > 1) wait_for_cluster();

    if (threadIdx.x >= 128 * kConsumers) {
      if constexpr (kConsumers == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (is_producer) produce(rows);
      if constexpr (kSplit > 1) {
        __syncwarp();
        wait_for_cluster();
        arrive_in_cluster();
        wait_for_cluster();
      }
      leave_pair();
    } else {
      if constexpr (kConsumers == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      consume(epilogue);
      leave_pair();
    }
  }

 private:
  using T = typename Problem::T;
  static constexpr int kRows = Problem::kTileRows, kColumns = Problem::kTileColumns;
  static constexpr int kStages = Problem::kStages, kSharers = Problem::kSharers,
                       kTakers = Problem::kTakers;
  static constexpr int kPair = Problem::kPair, kConsumers = kSharers * kTakers;
  static constexpr int kSplit = Problem::kSplit, kCluster = kSplit * kPair;
  static constexpr int kBlocks = kRows / 64 / kSharers, kTileDepth = 128 / sizeof(T);
  static constexpr int kStageBytes = (kRows + kColumns) * 128;
  static constexpr int kExchangeBytes = kSplit > 1 ? kRows* kColumns * 4 : 0;
  static constexpr int kColumnTiles = ceil_div(Problem::kColumns, kColumns);
  using Sums = Sum<T>[kBlocks][kColumns / 2];

  struct Corner {
    Index row, column;
  };

  __forceinline__ u32 tile_a(int stage) const { return stages_ + stage * kStageBytes; }
  __forceinline__ u32 tile_b(int stage) const { return tile_a(stage) + kRows * 128; }
  __forceinline__ Barrier filled(int stage) const {
    return {tile_a(kStages) + kExchangeBytes + 8 * stage};
  }
  __forceinline__ Barrier drained(int stage) const { return filled(kStages + stage); }

  /// This block's tile number `turn`.
  __forceinline__ Index tile_at(Index turn) const {
    return blockIdx.x / kCluster + turn * (gridDim.x / kCluster);
  }
  __forceinline__ bool has_tile(Index turn) const {
    return tile_at(turn) < row_tiles_ * kColumnTiles;
  }

  // Tiles go down bands of rows, so that those in flight share both operands in L2.
  __forceinline__ Corner corner_at(Index turn) const {
    constexpr int kBand = 8;
    Index band = tile_at(turn);
    Index column = peel(band, kBand * kColumnTiles);
    const Index row = band * kBand + peel(column, min(Index(kBand), row_tiles_ - band * kBand));
    return {Index(row * kPair + blockIdx.x % kPair) * kRows, column * kColumns};
  }

  // A block's memory must outlive its partner's copies and arrivals.
  __forceinline__ void leave_pair() const {
    if constexpr (kPair > 1) {
      __syncwarp();
      arrive_in_cluster();
      wait_for_cluster();
    }
  }

  __forceinline__ void copy_weights(int stage, int step, Index column) const {
    filled(stage).arrive_expecting(kStageBytes);
    if constexpr (kPair > 1) {
      const int share = blockIdx.x % kPair * (kColumns / kPair);
      copy_box_to_pair(tile_b(stage) + share * 128, problem_.b(), step * kTileDepth, column + share,
                       filled(stage));
    } else {
      copy_box(tile_b(stage), problem_.b(), step * kTileDepth, column, filled(stage));
    }
  }

  template <class Rows>
  __forceinline__ void produce(Rows rows) const {
    // Weights load while the kernel before runs, unless it is the one that unpacks them.
    if constexpr (Problem::kFollowsUnpacking) wait_for_previous_kernel();
    const int early = min(kStages, end_step_ - first_step_);
    const Index first_column = corner_at(0).column;
    for (int stage = 0; stage < early; ++stage)
      copy_weights(stage, first_step_ + stage, first_column);
    if (kPair == 1 && corner_at(0).row == 0) {
      for (int step = first_step_ + early; step < end_step_; ++step) {
        prefetch_box(problem_.b(), step * kTileDepth, first_column);
      }
    }
    wait_for_previous_kernel();

    u32 count = 0;
    for (Index turn = 0; has_tile(turn); ++turn) {
      const Corner corner = corner_at(turn);
      rows.seek(corner.row);
      for (int step = first_step_; step < end_step_; ++step, ++count) {
        const int stage = count % kStages;
        if (count >= early) {
          drained(stage).wait((count / kStages + 1) % 2);
          copy_weights(stage, step, corner.column);
        }
        rows.template copy<kTileDepth>(tile_a(stage), problem_.a(), step, filled(stage));
      }
    }
  }

  template <class Epilogue>
  __forceinline__ void consume(Epilogue epilogue) const {
    const int group = kConsumers == 1 ? 0 : shuffle(int(threadIdx.x / 128), 0),
              warp = threadIdx.x / 32 % 4;
    wait_for_previous_kernel();
    const int first_row = group % kSharers * kBlocks * 64;
    for (Index turn = group % kTakers; has_tile(turn); turn += kTakers) {
      const Corner corner = corner_at(turn);
      WarpTile tile{corner.row + first_row + 16 * warp, corner.column, problem_.rows(),
                    Problem::kColumns};
      if (kSplit > 1 && warp % kSplit != blockIdx.x % kSplit) tile.row_end = 0;
      TileWriter<T, kBlocks, kColumns, Epilogue> writer(epilogue, tile, 64);
      Sums sums;
      if (kTakers == 2 && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
      const int last_stage = multiply(sums, first_row, turn * (end_step_ - first_step_));
      if (kTakers == 2 && has_tile(turn + 1))
        asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
      wait_for_products<0>();
      pin(sums);
      release(last_stage);
      if constexpr (kSplit > 1) add_across_cluster(sums[0], warp);
      writer.write(sums);
    }
  }

  __forceinline__ void release(int stage) const {
    if (threadIdx.x % 32 >= kPair) return;
    kPair == 1 ? drained(stage).arrive() : drained(stage).arrive_in(threadIdx.x % 32);
  }

  /// Issues a tile's products, from position `count` of the ring on. Returns the stage still in
  /// use.
  __forceinline__ int multiply(Sums& sums, int first_row, u32 count) const {
    int previous = 0;
#pragma unroll 1
    for (int step = first_step_; step < end_step_; ++step, ++count) {
      const int stage = count % kStages;
      filled(stage).wait(count / kStages % 2);
      const u64 a = tile_descriptor(tile_a(stage) + first_row * 128),
                b = tile_descriptor(tile_b(stage));
      begin_products();
#pragma unroll
      for (int part = 0; part < 4; ++part) {
#pragma unroll
        for (int i = 0; i < kBlocks; ++i) {
          // Descriptors count 16 bytes.
          Problem::multiply(sums[i], a + i * 64 * 8 + 2 * part, b + 2 * part,
                            step > first_step_ || part > 0);
        }
      }
      commit_products();
      wait_for_products<1>();
      if (step > first_step_) release(previous);
      previous = stage;
    }
    return previous;
  }

  // Each warp sends its sums to the block that writes its rows, which adds them in a fixed order.
  __forceinline__ void add_across_cluster(Sum<T> (&sums)[kColumns / 2], int warp) const {
    const auto slot = [&](int sender, int quad) {
      return kStages * kStageBytes +
             (((warp / kSplit * kSplit + sender) * (kColumns / 8) + quad) * 32 + threadIdx.x % 32) *
                 16;
    };
    wait_for_cluster();  // Until every block has started.
#pragma unroll
    for (int quad = 0; quad < kColumns / 8; ++quad) {
      store_in_block(warp % kSplit, stages_ + slot(blockIdx.x % kSplit, quad), &sums[4 * quad]);
    }
    arrive_in_cluster();
    wait_for_cluster();
    if (warp % kSplit != blockIdx.x % kSplit) return;
#pragma unroll
    for (int sender = 0; sender < kSplit; ++sender) {
#pragma unroll
      for (int quad = 0; quad < kColumns / 8; ++quad) {
        const auto part = load<4>(reinterpret_cast<const Sum<T>*>(shared_ + slot(sender, quad)));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sums[4 * quad + i] = sender == 0 ? part[i] : sums[4 * quad + i] + part[i];
      }
    }
  }

  Problem problem_;
  char* shared_;
  u32 stages_;
  Index row_tiles_;
  int first_step_;
  int end_step_;
};

template <class Problem, class Rows, class Epilogue>
__forceinline__ void hopper_product(Problem problem, Rows rows, Epilogue epilogue) {
  extern __shared__ __align__(128) char shared[];
  HopperProduct<Problem>(problem, shared).run(rows, epilogue);
}

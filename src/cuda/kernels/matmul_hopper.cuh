// Matmuls with constant weights on Hopper. A producer thread keeps TMA filling a ring of stages,
// and consumer warpgroups multiply from it with wgmma. A block walks over many tiles.
//
//   cooperative   two warpgroups share the rows of a large tile
//   ping-pong     two warpgroups take turns, so that one's epilogue hides behind the other's wgmma
//   multicast     the two blocks of a cluster load the weights once for both of their tiles
//   split-K       the blocks of a cluster share one tile's K
//
// The weights are `[N][K]`, with columns in the order of `column_fed_at`.
#pragma once

#include "hopper.cuh"
#include "matmul_epilogue.cuh"
#include "window.cuh"

/// Rows of a matrix.
struct MatrixRows {
  __forceinline__ void seek(Index first_row) { row = first_row; }

  template <int kTileK>
  __forceinline__ void copy(u32 target, const TensorMap* map, int step, Mbarrier done) const {
    tma_load(target, map, step * kTileK, row, done);
  }

  int row;
};

/// Rows of a convolution. Each tap takes `kStepsPerTap` steps, the last padded with zeros.
template <class Geometry, int kStepsPerTap>
struct Im2colRows {
  __forceinline__ void seek(Index first_row) { origin = {geometry, first_row}; }

  template <int kTileK>
  __forceinline__ void copy(u32 target, const TensorMap* map, int step, Mbarrier done) const {
    const int tap = step / kStepsPerTap;
    tma_load_im2col(target, map, step % kStepsPerTap * kTileK, origin.x, origin.y, origin.image,
                    tap % Geometry::kSizeX * Geometry::kDilationX,
                    tap / Geometry::kSizeX * Geometry::kDilationY, done);
  }

  Geometry geometry;
  WindowOrigin<Geometry> origin;
};

template <class Problem>
class WgmmaMatmul {
 public:
  __forceinline__ WgmmaMatmul(Problem problem, char* shared)
      : problem_(problem),
        shared_(aligned_in_shared<kSwizzleAlignment>(shared)),
        stages_(shared_address(shared_)),
        row_tiles_(ceil_div(problem.rows(), kRows * kMulticast)),
        first_step_(blockIdx.x % kSplitK * Problem::kSteps / kSplitK),
        end_step_((blockIdx.x % kSplitK + 1) * Problem::kSteps / kSplitK) {}

  template <class Rows, class Epilogue>
  __forceinline__ void run(Rows rows, Epilogue epilogue) const {
    if constexpr (kLoadedRows < kRows) let_next_kernel_start();
    const bool is_producer = threadIdx.x == 128 * kConsumers;
    if (is_producer) {
      prefetch_tensor_map(problem_.a());
      prefetch_tensor_map(problem_.b());
      for (int stage = 0; stage < kStages; ++stage) {
        filled(stage).initialise(1);
        drained(stage).initialise(4 * kCooperative * kMulticast);
      }
      publish_to_async_units();
    }
    __syncthreads();
    if constexpr (kCluster > 1) arrive_in_cluster();
    if constexpr (kMulticast > 1) wait_for_cluster();

    if (threadIdx.x >= 128 * kConsumers) {
      if constexpr (kConsumers == 2)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (is_producer) produce(rows);
      if constexpr (kSplitK > 1) {
        __syncwarp();
        wait_for_cluster();
        arrive_in_cluster();
        wait_for_cluster();
      }
      leave_multicast_cluster();
    } else {
      if constexpr (kConsumers == 2)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(epilogue);
      leave_multicast_cluster();
    }
  }

 private:
  using T = typename Problem::T;
  static constexpr int kRows = Problem::kTileRows, kColumns = Problem::kTileColumns;
  /// A wgmma of fewer rows also reads what follows them, and its results for those are dropped.
  static constexpr int kLoadedRows = Problem::kLoadedRows;
  static constexpr int kStages = Problem::kStages;
  static constexpr int kCooperative = Problem::kCooperative, kPingPong = Problem::kPingPong;
  static constexpr int kConsumers = kCooperative * kPingPong;
  static constexpr int kMulticast = Problem::kMulticast, kSplitK = Problem::kSplitK;
  static constexpr int kCluster = kSplitK * kMulticast;
  static constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;  ///< For each thread.
  static constexpr int kBlocks = kRows / 64 / kCooperative;  ///< Of 64 rows, for each warpgroup.
  static constexpr int kTileK = 128 / sizeof(T);
  static constexpr int kSwizzleAlignment = 1024;
  static constexpr int kStageBytes = (kLoadedRows + kColumns) * 128;
  static constexpr int kExchangeBytes = kSplitK > 1 ? sizeof(Sum<T>) * kRows* kColumns : 0;
  static constexpr int kColumnTiles = ceil_div(Problem::kColumns, kColumns);
  using Sums = Sum<T>[kBlocks][kColumns / 2];

  struct Corner {
    Index row, column;
  };

  __forceinline__ u32 tile_a(int stage) const { return stages_ + stage * kStageBytes; }
  __forceinline__ u32 tile_b(int stage) const { return tile_a(stage) + kLoadedRows * 128; }
  __forceinline__ Mbarrier filled(int stage) const {
    return {tile_a(kStages) + kExchangeBytes + 8 * stage};
  }
  __forceinline__ Mbarrier drained(int stage) const { return filled(kStages + stage); }

  /// This block's tile number `turn`.
  __forceinline__ Index tile_at(Index turn) const {
    return blockIdx.x / kCluster + turn * (gridDim.x / kCluster);
  }
  __forceinline__ bool has_tile(Index turn) const {
    if constexpr (kSplitK > 1) return turn == 0;
    return tile_at(turn) < row_tiles_ * kColumnTiles;
  }

  // Tiles go down bands of rows, so that those in flight share both operands in L2.
  __forceinline__ Corner corner_at(Index turn) const {
    constexpr int kBand = 8;
    Index band = tile_at(turn);
    Index column = peel(band, kBand * kColumnTiles);
    const Index row = band * kBand + peel(column, min(Index(kBand), row_tiles_ - band * kBand));
    return {Index(row * kMulticast + blockIdx.x % kMulticast) * kRows, column * kColumns};
  }

  // A block's memory must outlive its partner's copies and arrivals.
  __forceinline__ void leave_multicast_cluster() const {
    if constexpr (kMulticast > 1) {
      __syncwarp();
      arrive_in_cluster();
      wait_for_cluster();
    }
  }

  __forceinline__ void copy_weights(int stage, int step, Index column) const {
    filled(stage).arrive_expecting(kStageBytes);
    if constexpr (kMulticast > 1) {
      const int share = blockIdx.x % kMulticast * (kColumns / kMulticast);
      tma_load_multicast(tile_b(stage) + share * 128, problem_.b(), step * kTileK, column + share,
                         filled(stage));
    } else {
      tma_load(tile_b(stage), problem_.b(), step * kTileK, column, filled(stage));
    }
  }

  template <class Rows>
  __forceinline__ void produce(Rows rows) const {
    // Weights load while the kernel before runs, unless it is the one that dequantizes them.
    if constexpr (Problem::kFollowsDequantizing) wait_for_previous_kernel();
    const int early = min(kStages, end_step_ - first_step_);
    const Index first_column = corner_at(0).column;
    for (int stage = 0; stage < early; ++stage)
      copy_weights(stage, first_step_ + stage, first_column);
    if (kMulticast == 1 && corner_at(0).row == 0) {
      // More would evict the weights of the kernel that still runs.
      constexpr i64 kMostPrefetchedBytes = 8 << 20;
      constexpr int kPrefetchedSteps =
          kMostPrefetchedBytes / (i64(kColumnTiles) * kColumns * 128 * kSplitK);
      const int end = min(end_step_, first_step_ + early + kPrefetchedSteps);
      for (int step = first_step_ + early; step < end; ++step) {
        tma_prefetch(problem_.b(), step * kTileK, first_column);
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
        rows.template copy<kTileK>(tile_a(stage), problem_.a(), step, filled(stage));
      }
    }
  }

  template <class Epilogue>
  __forceinline__ void consume(Epilogue epilogue) const {
    const int group = kConsumers == 1 ? 0 : shuffle(int(threadIdx.x / 128), 0);
    const int warp = threadIdx.x / 32 % 4;
    wait_for_previous_kernel();
    const int first_row = group % kCooperative * kBlocks * 64;
    for (Index turn = group % kPingPong; has_tile(turn); turn += kPingPong) {
      const Corner corner = corner_at(turn);
      WarpTile tile{corner.row + first_row + 16 * warp, corner.column, problem_.rows(),
                    Problem::kColumns};
      if (kSplitK > 1 && warp % kSplitK != blockIdx.x % kSplitK) tile.row_end = 0;
      TileWriter<T, kBlocks, kColumns, Epilogue> writer(epilogue, tile, 64);
      Sums sums;
      if (kPingPong == 2 && turn > 0) wait_for_turn(group);
      const int last_stage = multiply(sums, first_row, turn * (end_step_ - first_step_));
      if (kPingPong == 2 && has_tile(turn + 1)) pass_turn(group);
      wgmma_wait<0>();
      pin(sums);
      release(last_stage);
      if constexpr (kSplitK > 1) add_across_cluster(sums[0], warp);
      writer.write(sums);
    }
  }

  // Ping-pong warpgroup `group` waits at named barrier `1 + group`, for the threads of both.
  static __forceinline__ void wait_for_turn(int group) {
    asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  static __forceinline__ void pass_turn(int group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
  }

  __forceinline__ void release(int stage) const {
    if (threadIdx.x % 32 >= kMulticast) return;
    if constexpr (kMulticast == 1) {
      drained(stage).arrive();
    } else {
      drained(stage).arrive_in(threadIdx.x % 32);
    }
  }

  /// Issues a tile's wgmmas, from position `count` of the ring on. Returns the stage still in use.
  __forceinline__ int multiply(Sums& sums, int first_row, u32 count) const {
    int previous = 0;
#pragma unroll 1
    for (int step = first_step_; step < end_step_; ++step, ++count) {
      const int stage = count % kStages;
      filled(stage).wait(count / kStages % 2);
      const u64 a = tile_descriptor(tile_a(stage) + first_row * 128);
      const u64 b = tile_descriptor(tile_b(stage));
      wgmma_fence();
#pragma unroll
      for (int part = 0; part < 4; ++part) {
#pragma unroll
        for (int i = 0; i < kBlocks; ++i) {
          // Descriptors count 16 bytes.
          Problem::multiply(sums[i], a + i * 64 * 8 + 2 * part, b + 2 * part,
                            step > first_step_ || part > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > first_step_) release(previous);
      previous = stage;
    }
    return previous;
  }

  // Each warp sends its sums to the block that writes its rows, which adds them in a fixed order.
  __forceinline__ void add_across_cluster(Sum<T> (&sums)[kColumns / 2], int warp) const {
    const auto slot = [&](int sender, int quad) {
      const int inbox = warp / kSplitK * kSplitK + sender;
      const u32 vector = (inbox * (kColumns / 8) + quad) * 32 + threadIdx.x % 32;
      return kStages * kStageBytes + vector * 16;
    };
    wait_for_cluster();  // Until every block has started.
#pragma unroll
    for (int quad = 0; quad < kColumns / 8 && 16 * warp < kLoadedRows; ++quad) {
      store_in_block(warp % kSplitK, stages_ + slot(blockIdx.x % kSplitK, quad), &sums[4 * quad]);
    }
    arrive_in_cluster();
    wait_for_cluster();
    if (warp % kSplitK != blockIdx.x % kSplitK || 16 * warp >= kLoadedRows) return;
#pragma unroll
    for (int sender = 0; sender < kSplitK; ++sender) {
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
__forceinline__ void wgmma_matmul(Problem problem, Rows rows, Epilogue epilogue) {
  extern __shared__ __align__(128) char shared[];
  WgmmaMatmul<Problem>(problem, shared).run(rows, epilogue);
}

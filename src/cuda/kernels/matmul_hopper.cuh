// Matmuls on Hopper. A producer thread keeps TMA filling a ring of stages,
// and consumer warpgroups multiply from it with wgmma. A block walks over many tiles.
//
//   cooperative   two warpgroups share the rows of a large tile
//   ping-pong     two warpgroups take turns, so that one's epilogue hides behind the other's wgmma
//   multicast     the two blocks of a cluster load the weights once for both of their tiles
//   split-K       the blocks of a cluster share one tile's K
//
// Each operand has a source, which can `seek(batch, first line)` and `copy` a step of its tile.
#pragma once

#include "hopper.cuh"
#include "matmul_epilogue.cuh"
#include "window.cuh"

/// Rows of a matrix.
struct MatrixRows {
  static constexpr bool kIsTransposed = false;

  __forceinline__ void seek(Index, Index first_row) { row = first_row; }

  template <int kTileK>
  __forceinline__ void copy(u32 target, int step, Mbarrier done) const {
    tma_load(target, map, step * kTileK, row, done);
  }

  const TensorMap* map;
  int row;
};

/// Rows of a convolution. Each tap takes `kStepsPerTap` steps, the last padded with zeros.
template <class Geometry, int kAxes, int kStepsPerTap>
struct Im2colRows {
  static constexpr bool kIsTransposed = false;

  __forceinline__ void seek(Index, Index first_row) { origin = {geometry, first_row}; }

  template <int kTileK>
  __forceinline__ void copy(u32 target, int step, Mbarrier done) const {
    Index tap = step / kStepsPerTap;
    const int channel = step % kStepsPerTap * kTileK;
    const u16 x = peel(tap, Geometry::kSizeX) * Geometry::kDilationX;
    if constexpr (kAxes == 2) {
      tma_load_im2col(target, map, channel, origin.x, origin.y, origin.image, x,
                      tap * Geometry::kDilationY, done);
    } else {
      const u16 y = peel(tap, Geometry::kSizeY) * Geometry::kDilationY;
      tma_load_im2col(target, map, channel, origin.x, origin.y, origin.z, origin.image, x, y,
                      tap * Geometry::kDilationZ, done);
    }
  }

  const TensorMap* map;
  Geometry geometry;
  WindowOrigin<Geometry> origin;
};

/// Weights `[N][K]`, with columns in the order of `column_fed_at`.
template <int kColumns, int kMulticast>
struct WeightColumns {
  static constexpr bool kIsTransposed = false, kInFeedingOrder = true;

  __forceinline__ void seek(Index, Index first_column) { column = first_column; }

  template <int kTileK>
  __forceinline__ void copy(u32 target, int step, Mbarrier done) const {
    const int share = blockIdx.x % kMulticast * (kColumns / kMulticast);
    if constexpr (kMulticast == 1) tma_load(target, map, step * kTileK, column, done);
    if constexpr (kMulticast > 1)
      tma_load_multicast(target + share * 128, map, step * kTileK, column + share, done);
  }

  const TensorMap* map;
  int column;
};

/// Rows or columns of a batch of matrices. If `kTransposed`, K is not their dense axis, and a tile
/// is panels of 64 lines.
template <class Map, int kLines, int kMulticast, bool kTransposed>
struct BatchedLines {
  static constexpr bool kIsTransposed = kTransposed, kInFeedingOrder = false;

  __forceinline__ void seek(Index batch, Index first_line) {
    inner = Map::inner(peel(batch, inner_batches));
    outer = Map::outer(batch);
    line = first_line;
  }

  template <int kTileK>
  __forceinline__ void copy(u32 target, int step, Mbarrier done) const {
    constexpr int kBoxLines = (kTransposed ? kTileK : kLines) / kMulticast;
    const int share = blockIdx.x % kMulticast * kBoxLines;
#pragma unroll
    for (int first = 0; first < (kTransposed ? kLines : 1); first += 64) {
      const int x = kTransposed ? line + first : step * kTileK;
      const int y = (kTransposed ? step * kTileK : line) + share;
      const u32 box = target + (first + share) * 128;
      if constexpr (kMulticast == 1) tma_load(box, map, x, y, inner, outer, done);
      if constexpr (kMulticast > 1) tma_load_multicast(box, map, x, y, inner, outer, done);
    }
  }

  const TensorMap* map;
  Index inner_batches;
  int line, inner, outer;
};

template <class Problem, class Rows, class Columns>
class WgmmaMatmul {
 public:
  __forceinline__ WgmmaMatmul(Problem problem, char* shared)
      : problem_(problem),
        shared_(aligned_in_shared<kSwizzleAlignment>(shared)),
        stages_(shared_address(shared_)),
        row_tiles_(ceil_div(problem.rows(), kRows * kMulticast)),
        first_step_(blockIdx.x % kSplitK * problem.steps() / kSplitK),
        end_step_((blockIdx.x % kSplitK + 1) * problem.steps() / kSplitK) {}

  template <class Epilogue>
  __forceinline__ void run(Rows rows, Columns columns, Epilogue epilogue) const {
    if constexpr (kLoadedRows < kRows) let_next_kernel_start();
    const bool is_producer = threadIdx.x == 128 * kConsumers;
    if (is_producer) {
      prefetch_tensor_map(rows.map);
      prefetch_tensor_map(columns.map);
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
      if (is_producer) produce(rows, columns);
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

  using Sums = Sum<T>[kBlocks][kColumns / 2];
  /// From one wgmma's share of a step to the next, in the 16 bytes that descriptors count.
  template <class Source>
  static constexpr int kPartOf = Source::kIsTransposed ? 16 * 8 : 2;

  struct Corner {
    Index batch, row, column;
  };

  __forceinline__ Index column_tiles() const { return ceil_div(problem_.columns(), kColumns); }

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
    return tile_at(turn) < problem_.batches() * row_tiles_ * column_tiles();
  }

  // Tiles go down bands of rows, so that those in flight share both operands in L2.
  __forceinline__ Corner corner_at(Index turn) const {
    constexpr int kBand = 8;
    Index batch = tile_at(turn);
    Index band = Problem::kBatched ? peel(batch, row_tiles_ * column_tiles()) : batch;
    Index column = peel(band, kBand * column_tiles());
    const Index row = band * kBand + peel(column, min(Index(kBand), row_tiles_ - band * kBand));
    return {Problem::kBatched ? batch : 0,
            Index(row * kMulticast + blockIdx.x % kMulticast) * kRows, column * kColumns};
  }

  // A block's memory must outlive its partner's copies and arrivals.
  __forceinline__ void leave_multicast_cluster() const {
    if constexpr (kMulticast > 1) {
      __syncwarp();
      arrive_in_cluster();
      wait_for_cluster();
    }
  }

  /// Loads while the kernel before runs. Returns how many stages have their weights.
  __forceinline__ int load_weights_early(Columns columns) const {
    // More would evict the weights of the kernel that still runs.
    constexpr i64 kMostPrefetchedBytes = 8 << 20;
    const int early = min(kStages, end_step_ - first_step_);
    columns.seek(0, corner_at(0).column);
    for (int stage = 0; stage < early; ++stage) {
      filled(stage).arrive_expecting(kStageBytes);
      columns.template copy<kTileK>(tile_b(stage), first_step_ + stage, filled(stage));
    }
    if (kMulticast > 1 || corner_at(0).row > 0) return early;
    const int prefetched = kMostPrefetchedBytes / (i64(column_tiles()) * kColumns * 128 * kSplitK);
    const int end = min(end_step_, first_step_ + early + prefetched);
    for (int step = first_step_ + early; step < end; ++step)
      tma_prefetch(columns.map, step * kTileK, columns.column);
    return early;
  }

  __forceinline__ void produce(Rows rows, Columns columns) const {
    int early = 0;
    if constexpr (Problem::kHasConstantWeights) early = load_weights_early(columns);
    wait_for_previous_kernel();

    u32 count = 0;
    for (Index turn = 0; has_tile(turn); ++turn) {
      const Corner corner = corner_at(turn);
      rows.seek(corner.batch, corner.row);
      columns.seek(corner.batch, corner.column);
      for (int step = first_step_; step < end_step_; ++step, ++count) {
        const int stage = count % kStages;
        if (count >= early) {
          drained(stage).wait((count / kStages + 1) % 2);
          filled(stage).arrive_expecting(kStageBytes);
          columns.template copy<kTileK>(tile_b(stage), step, filled(stage));
        }
        rows.template copy<kTileK>(tile_a(stage), step, filled(stage));
      }
    }
  }

  template <class Epilogue>
  static __forceinline__ auto writer_for(Epilogue epilogue, const WarpTile& tile) {
    if constexpr (Columns::kInFeedingOrder) {
      return TileWriter<T, kBlocks, kColumns, Epilogue>(epilogue, tile, 64);
    } else {
      return InOrderTileWriter<kBlocks, kColumns, Epilogue>(epilogue, tile, 64);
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
      const Index batch_row = corner.batch * problem_.rows();
      WarpTile tile{batch_row + corner.row + first_row + 16 * warp, corner.column,
                    batch_row + problem_.rows(), problem_.columns()};
      if (kSplitK > 1 && warp % kSplitK != blockIdx.x % kSplitK) tile.row_end = 0;
      auto writer = writer_for(epilogue, tile);
      Sums sums;
      if (kPingPong == 2 && turn > 0) wait_for_turn(group);
      const auto sum_steps = [&](Sums& target, int first, int end) {
        const int last_stage = multiply(target, first_row, first, end,
                                        turn * (end_step_ - first_step_) + first - first_step_);
        if (kPingPong == 2 && end == end_step_ && has_tile(turn + 1)) pass_turn(group);
        wgmma_wait<0>();
        pin(target);
        release(last_stage);
      };
      if constexpr (constexpr int kStretch = Problem::kStepsInOneSum; kStretch == 0) {
        sum_steps(sums, first_step_, end_step_);
      } else {
#pragma unroll 1
        for (int first = first_step_; first < end_step_; first += kStretch) {
          Sums part;
          sum_steps(part, first, min(first + kStretch, end_step_));
#pragma unroll
          for (int i = 0; i < kBlocks * kColumns / 2; ++i) {
            auto& sum = sums[i % kBlocks][i / kBlocks];
            sum = (first == first_step_ ? 0 : sum) + part[i % kBlocks][i / kBlocks];
          }
        }
      }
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

  /// Issues those steps' wgmmas, from position `count` of the ring on. Returns the stage still in
  /// use.
  __forceinline__ int multiply(Sums& sums, int first_row, int first, int end, u32 count) const {
    int previous = 0;
#pragma unroll 1
    for (int step = first; step < end; ++step, ++count) {
      const int stage = count % kStages;
      filled(stage).wait(count / kStages % 2);
      const u64 a = tile_descriptor(tile_a(stage) + first_row * 128);
      const u64 b = tile_descriptor(tile_b(stage), Columns::kIsTransposed ? kTileK * 128 : 16);
      wgmma_fence();
#pragma unroll
      for (int part = 0; part < 4; ++part) {
#pragma unroll
        for (int i = 0; i < kBlocks; ++i) {
          Problem::multiply(sums[i], a + i * 64 * 8 + part * kPartOf<Rows>,
                            b + part * kPartOf<Columns>, step > first || part > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > first) release(previous);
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

template <class Problem, class Rows, class Columns, class Epilogue>
__forceinline__ void wgmma_matmul(Problem problem, Rows rows, Columns columns, Epilogue epilogue) {
  extern __shared__ __align__(128) char shared[];
  WgmmaMatmul<Problem, Rows, Columns>(problem, shared).run(rows, columns, epilogue);
}

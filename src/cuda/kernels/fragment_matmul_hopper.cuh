// Matmuls with block-quantized weights on Hopper. The weights are wgmma's register operand, so they
// are never unpacked to memory. TMA brings the rows, and each thread copies its own
// weights some steps ahead. One warpgroup's decoding hides behind another's wgmma.
//
// A block's warpgroups take 64 columns each, or alternate steps of K. The blocks of a cluster split
// K further.
#pragma once

#include "hopper.cuh"
#include "matmul_epilogue.cuh"
#include "weight_fragments.cuh"

template <class Problem, class Weights>
class FragmentMatmul {
 public:
  __forceinline__ FragmentMatmul(Problem problem, Weights weights, char* shared)
      : problem_(problem),
        weights_(weights),
        shared_(aligned_in_shared<kSwizzleAlignment>(shared)),
        first_step_(rank() * Weights::kSteps / kSplitK),
        steps_((rank() + 1) * Weights::kSteps / kSplitK - first_step_) {
    // Tiles go down bands of rows, so that those in flight share both operands in L2.
    constexpr int kBand = 16;
    const Index row_tiles = ceil_div(problem.rows(), kRows);
    Index band = blockIdx.x / kSplitK;
    Index column = peel(band, kBand * ceil_div(Problem::kColumns, kColumns));
    first_row_ = (band * kBand + peel(column, min(Index(kBand), row_tiles - band * kBand))) * kRows;
    first_column_ = column * kColumns;
  }

  template <class Epilogue>
  __forceinline__ void run(Epilogue epilogue) const {
    let_next_kernel_start();
    if (threadIdx.x == 0) {
      prefetch_tensor_map(problem_.input());
      for (int stage = 0; stage < kStages; ++stage) {
        filled(stage).initialise(1);
        drained(stage).initialise(4 * kColumnGroups);
      }
      publish_to_async_units();
    }
    __syncthreads();

    Sums sums = {};
    multiply(sums);
    stage_sums(sums);
    if constexpr (kSplitK > 1) {
      arrive_in_cluster();
      wait_for_cluster();
    } else {
      __syncthreads();
    }
    write(epilogue);
    if constexpr (kSplitK > 1) {  // A block's memory must outlive its readers.
      arrive_in_cluster_relaxed();
      wait_for_cluster();
    }
  }

 private:
  static constexpr int kRows = Problem::kTileRows, kColumns = Problem::kTileColumns;
  static constexpr int kColumnGroups = kColumns / 64, kStepGroups = Problem::kStepGroups;
  static constexpr int kThreads = 128 * kColumnGroups * kStepGroups;
  static constexpr int kStages = Problem::kStages, kSplitK = Problem::kSplitK;
  static constexpr int kWeightStages = Problem::kWeightStages;
  static constexpr int kSwizzleAlignment = 1024, kStageBytes = kRows * 128;
  static constexpr int kSumPitch = kColumns + 4;  ///< Keeps a warp's rows in different banks.
  using Sums = f32[1][kRows / 2];
  using Slots = typename Weights::template Slots<kThreads>;
  static constexpr int kRingBytes = kStages * kStageBytes + kWeightStages * sizeof(Slots);
  static_assert(kStages % kStepGroups == 0 && kStages > kStepGroups);
  static_assert(kRows * kSumPitch * sizeof(f32) <= kRingBytes);

  static __forceinline__ int rank() { return blockIdx.x % kSplitK; }
  static __forceinline__ int step_group() {
    return shuffle(int(threadIdx.x / 128 / kColumnGroups), 0);
  }
  static __forceinline__ int tile_in_block() { return threadIdx.x / 32 % (4 * kColumnGroups); }

  __forceinline__ u32 rows_at(int stage) const {
    return shared_address(shared_) + stage * kStageBytes;
  }
  __forceinline__ Slots& weights_at(int turn) const {
    return reinterpret_cast<Slots*>(shared_ + kStages * kStageBytes)[turn % kWeightStages];
  }
  __forceinline__ Mbarrier filled(int stage) const { return {rows_at(0) + kRingBytes + 8 * stage}; }
  __forceinline__ Mbarrier drained(int stage) const { return filled(kStages + stage); }

  __forceinline__ void copy_rows(u32 step) const {
    const int stage = step % kStages;
    if (step >= kStages) drained(stage).wait((step / kStages + 1) % 2);
    filled(stage).arrive_expecting(kStageBytes);
    tma_load(rows_at(stage), problem_.input(), (first_step_ + step) * kStepK, first_row_,
             filled(stage));
  }

  __forceinline__ void multiply(Sums& sums) const {
    const Index tile =
        min(first_column_ / 16 + tile_in_block(), ceil_div(Problem::kColumns, 16) - 1);
    const int group = step_group();
    const auto copy_weights = [&](u32 turn) {
      const int step = turn * kStepGroups + group;
      if (step < steps_)
        weights_.copy_step(tile, first_step_ + step, weights_at(turn), threadIdx.x);
      commit_copies();
    };
#pragma unroll 1
    for (int turn = 0; turn < kWeightStages; ++turn) copy_weights(turn);
    if (first_row_ == 0 && group == 0 && Problem::kPrefetches)
      weights_.prefetch(tile, first_step_ + kWeightStages * kStepGroups, first_step_ + steps_);
    wait_for_previous_kernel();

    // A producer warp would cost the registers that the largest tile needs.
    const bool leads = threadIdx.x % (128 * kColumnGroups) == 0;
#pragma unroll 1
    for (int step = group; leads && step < min(kStages, steps_); step += kStepGroups)
      copy_rows(step);
#pragma unroll 1
    for (u32 turn = 0, step = group; step < steps_; ++turn, step += kStepGroups) {
      wait_for_own_copies<kWeightStages - 1>();
      const auto stored = weights_at(turn).read(threadIdx.x);
      auto a = each_lane<4>([&](int quarter) { return Weights::fragment(stored, quarter); });
#pragma unroll
      for (int i = 0; i < 16; ++i) asm volatile("" : "+r"(a[i / 4][i % 4]));
      filled(step % kStages).wait(step / kStages % 2);
      const u64 b = tile_descriptor(rows_at(step % kStages));
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i) Problem::multiply(sums[0], a[i], b + 2 * i, true);
      wgmma_commit();
      const u32 next = step - kStepGroups + kStages;  // For the stage of the turn before.
      if (leads && turn > 0 && next < steps_) copy_rows(next);
      __syncwarp();
      copy_weights(turn + kWeightStages);
      wgmma_wait<0>();
      if (threadIdx.x % 32 == 0) drained(step % kStages).arrive();
    }
    pin(sums);
  }

  /// Over the rings, once all have done with those. The step groups add theirs in turn.
  __forceinline__ void stage_sums(const Sums& sums) const {
    const int lane = threadIdx.x % 32;
    f32* own = reinterpret_cast<f32*>(shared_) + lane % 4 * 2 * kSumPitch + tile_in_block() * 16 +
               lane / 4;
#pragma unroll
    for (int group = 0; group < kStepGroups; ++group) {
      __syncthreads();
      if (group != step_group()) continue;
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        f32& sum = own[(i / 4 * 8 + i % 2) * kSumPitch + i / 2 % 2 * 8];
        sum = group == 0 ? sums[0][i] : sum + sums[0][i];
      }
    }
  }

  /// The cluster's blocks share out the rows, and add their sums in a fixed order.
  template <class Epilogue>
  __forceinline__ void write(Epilogue epilogue) const {
    constexpr int kWidth = Epilogue::kWidth, kAcross = kColumns / kWidth;
    constexpr int kTurns = ceil_div(kRows * kAcross, kSplitK * kThreads);
    constexpr int kBatch = kTurns < 4 ? kTurns : 4;  // Whose loads are in flight together.
    const auto row_at = [&](int turn) {
      return (turn * kThreads + threadIdx.x) / kAcross * kSplitK + rank();
    };
    const int column = threadIdx.x % kAcross * kWidth;
    const auto exists = [&](int turn) {
      return row_at(turn) < kRows && first_row_ + row_at(turn) < problem_.rows() &&
             first_column_ + column < Problem::kColumns;
    };
#pragma unroll 1
    for (int first = 0; first < kTurns; first += kBatch) {
      typename Epilogue::Fetched fetched[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (exists(first + i))
          fetched[i] = epilogue.fetch(first_row_ + row_at(first + i), first_column_ + column);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!exists(first + i)) continue;
        f32* own = reinterpret_cast<f32*>(shared_) + row_at(first + i) * kSumPitch + column;
        const auto parts = each_lane<kSplitK>(
            [&](int block) { return load<kWidth>(kSplitK > 1 ? in_block(block, own) : own); });
        epilogue.write(fetched[i], each_lane<kWidth>([&](int c) {
                         f32 sum = parts[0][c];
#pragma unroll
                         for (int block = 1; block < kSplitK; ++block) sum += parts[block][c];
                         return sum;
                       }));
      }
    }
  }

  Problem problem_;
  Weights weights_;
  char* shared_;
  int first_step_;
  int steps_;
  Index first_row_, first_column_;
};

template <class Problem, class Weights, class Epilogue>
__forceinline__ void fragment_matmul(Problem problem, Weights weights, Epilogue epilogue) {
  extern __shared__ __align__(128) char shared[];
  FragmentMatmul<Problem, Weights>(problem, weights, shared).run(epilogue);
}

// Flash attention on Hopper, for half types and enough work to fill the GPU. A producer warp keeps
// TMA loading, and persistent consumer warpgroups take 64 queries each. The softmax is hidden
// twice: a warpgroup's runs under its own matmul of the tile before, and the warpgroups take turns
// to issue their wgmmas (ping-pong).
#pragma once

#include "attention_softmax.cuh"
#include "attention_survey.cuh"
#include "hopper.cuh"

/// Stages of `kLines` lines each, which TMA fills a panel of 64 elements at a time.
template <int kLines, int kWidth, int kStages>
struct LineRing {
  static constexpr int kPanels = ceil_div(kWidth, 64), kPanelBytes = kLines * 128;
  static constexpr int kStageBytes = kPanels * kPanelBytes, kBytes = kStages * kStageBytes;
  static constexpr int kBarrierBytes = 16 * kStages;

  u32 stages, barriers;

  // These take the number of stages that have been filled before.
  __forceinline__ u32 at(u32 count) const { return stages + count % kStages * kStageBytes; }
  __forceinline__ Mbarrier filled(u32 count) const { return {barriers + count % kStages * 16}; }
  __forceinline__ Mbarrier drained(u32 count) const { return {filled(count).address + 8}; }

  __forceinline__ void initialise(int consumer_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      filled(stage).initialise(1);
      drained(stage).initialise(consumer_warps);
    }
  }

  template <class Map>
  __forceinline__ void fill(u32 count, const Map& map, Index batch, Index head, Index line) const {
    drained(count).wait((count / kStages + 1) % 2);
    filled(count).arrive_expecting(kStageBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      tma_load(at(count) + panel * kPanelBytes, map.map(), 64 * panel, line, map.inner(head),
               map.outer(batch), filled(count));
    }
  }

  __forceinline__ void await(u32 count) const { filled(count).wait(count / kStages % 2); }

  __forceinline__ void release(u32 count) const {
    if (threadIdx.x % 32 == 0) drained(count).arrive();
  }
};

template <class Problem, class Keys, class Values, class Bias, class Fill>
class PipelinedAttention {
 public:
  __forceinline__ PipelinedAttention(Problem problem, Values v, Bias bias, Fill fill, char* shared)
      : problem_(problem),
        v_(v),
        bias_(bias),
        fill_(fill),
        shared_(aligned_in_shared<1024>(shared)) {
    const u32 start = shared_address(shared_);
    queries_ = {start, start + QueryRing::kBytes + KeyRing::kBytes + ValueRing::kBytes};
    keys_ = {start + QueryRing::kBytes, queries_.barriers + QueryRing::kBarrierBytes};
    values_ = {keys_.stages + KeyRing::kBytes, keys_.barriers + KeyRing::kBarrierBytes};
  }

  template <class QueryMap, class KeyMap, class ValueMap>
  __forceinline__ void run(QueryMap q, KeyMap k, ValueMap v) const {
    if (threadIdx.x == 0) {
      prefetch_tensor_map(q.map());
      prefetch_tensor_map(k.map());
      prefetch_tensor_map(v.map());
      queries_.initialise(4 * kGroups);
      keys_.initialise(4 * kGroups);
      values_.initialise(4 * kGroups);
      publish_to_async_units();
    }
    __syncthreads();
    wait_for_previous_kernel();
    if (threadIdx.x >= 128 * kGroups) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      if (threadIdx.x / 32 == 4 * kGroups) produce(q, k, v);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume();
    }
  }

 private:
  using T = typename Problem::T;
  using Softmax = OnlineSoftmax<Problem, Bias, Fill, 1>;
  static constexpr int kQueries = Problem::kTileQueries, kKeys = Problem::kTileKeys;
  static constexpr int kGroups = kQueries / 64;
  static constexpr int kProducerRegisters = kGroups == 2 ? 40 : 32;
  static constexpr int kConsumerRegisters = kGroups == 2 ? 232 : 160;
  using QueryRing = LineRing<kQueries, Problem::kHeadSize, Problem::kQueryStages>;
  using KeyRing = LineRing<kKeys, Problem::kHeadSize, Problem::kStages>;
  using ValueRing = LineRing<kKeys, Problem::kValueHeadSize, Problem::kStages>;
  using Weights = Vec<Vec<u32, 4>, kKeys / 16>;

  /// A tile of one head's queries.
  struct Job {
    AttendedSequence sequence;
    Index head, first_query;
    KeyTiles<Problem, Keys> tiles;
    Index first_key, steps;
  };

  __forceinline__ Index query_tiles() const { return ceil_div(problem_.queries(), kQueries); }

  // Blocks take jobs back and forth, which evens out their sums as the jobs get shorter.
  __forceinline__ Index job_number(u32 turn) const {
    return turn * gridDim.x + (turn % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }
  __forceinline__ bool has_job(u32 turn) const {
    return job_number(turn) < problem_.all_heads() * query_tiles();
  }

  // A section's keys fit L2. Its last queries come first, as under a causal mask they see the most.
  __forceinline__ Job job_at(u32 turn) const {
    const Index most_heads = problem_.heads_in_section();
    Index section = job_number(turn);
    Index tile = peel(section, most_heads * query_tiles());
    Index batch = section * most_heads;
    batch += peel(tile, min(most_heads, problem_.all_heads() - batch));
    const Index head = peel(batch, problem_.heads());
    const Index first_query = (query_tiles() - 1 - tile) * kQueries;
    const AttendedSequence sequence = AttendedSequence::at(problem_, batch);
    const KeyTiles<Problem, Keys> tiles(problem_, sequence, head, first_query);
    if constexpr (!Problem::kBand)
      return {sequence, head, first_query, tiles, tiles.first * kKeys, tiles.end - tiles.first};
    // Tiles end where the band does, since what lies past a sequence's length must not be read.
    const Index end = sequence.end_key<Problem>(min(first_query + kQueries, sequence.queries) - 1);
    const Index steps =
        max(ceil_div(end - sequence.first_key<Problem>(first_query), kKeys), Index(1));
    return {sequence, head, first_query, tiles, end - steps * kKeys, steps};
  }

  template <class QueryMap, class KeyMap, class ValueMap>
  __forceinline__ void produce(QueryMap q, KeyMap k, ValueMap v) const {
    u32 count = 0;
#pragma unroll 1
    for (u32 turn = 0; has_job(turn); ++turn) {
      const Job job = job_at(turn);
      const Index batch = job.sequence.batch, key_head = job.head / Keys::kGqaGroup;
      if (threadIdx.x % 32 == 0) {
        keys_.fill(count, k, batch, key_head, job.first_key);
        queries_.fill(turn, q, batch, job.head, job.first_query);
#pragma unroll 1
        for (Index step = 0; step < job.steps; ++step) {
          const Index key = job.first_key + step * kKeys;
          if (step + 1 < job.steps) keys_.fill(count + step + 1, k, batch, key_head, key + kKeys);
          values_.fill(count + step, v, batch, key_head, key);
        }
      }
      __syncwarp();
      count += job.steps;
    }
  }

  // Warpgroup `group` waits at named barrier `1 + group`, for its threads and those of the one
  // before.
  static __forceinline__ void wait_for_turn(int group) {
    asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  static __forceinline__ void pass_turn(int group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == kGroups ? 1 : group + 2) : "memory");
  }

  __forceinline__ void consume() const {
    const int group = shuffle(int(threadIdx.x / 128), 0);
    if (group == kGroups - 1) pass_turn(group);
    u32 count = 0;
#pragma unroll 1
    for (u32 turn = 0; has_job(turn); ++turn) {
      const Job job = job_at(turn);
      const Index steps = shuffle(job.steps, 0);
      Softmax softmax(problem_, bias_, fill_, job.sequence, job.head,
                      job.first_query + threadIdx.x / 32 * 16);
      const auto load_tile = [&](Index step) {
        return softmax.load_tile(job.first_key + step * kKeys,
                                 job.tiles.is_plain(job.tiles.first + step));
      };
      const u32 own_queries = queries_.at(turn) + group * 64 * 128;
      typename Softmax::Scores scores;
      typename Softmax::Output output = {};

      const auto first_tile = load_tile(0);
      queries_.await(turn);
      if constexpr (Problem::kScalesQueries) scale_queries(own_queries, group);
      keys_.await(count);
      wait_for_turn(group);
      start_scores(scores, own_queries, count);
      pass_turn(group);
      wgmma_wait<0>();
      pin(scores);
      keys_.release(count);
      softmax.weigh(scores, first_tile);
      Weights weights = as_weights(scores);

#pragma unroll 1
      for (Index step = 1; step < steps; ++step, ++count) {
        const auto tile = load_tile(step);
        keys_.await(count + 1);
        wait_for_turn(group);
        start_scores(scores, own_queries, count + 1);
        start_output(output, weights, count);
        pass_turn(group);
        wgmma_wait<1>();
        pin(scores);
        keys_.release(count + 1);
        const auto decay = softmax.weigh(scores, tile);
        wgmma_wait<0>();
        pin(output);
        values_.release(count);
        weights = as_weights(scores);
        Softmax::rescale(output, decay);
      }
      queries_.release(turn);
      start_output(output, weights, count);
      wgmma_wait<0>();
      pin(output);
      values_.release(count);
      ++count;
      softmax.write(output, v_);
    }
  }

  __forceinline__ void scale_queries(u32 address, int group) const {
    T* own = reinterpret_cast<T*>(shared_ + (address - shared_address(shared_)));
#pragma unroll 4
    for (int i = 0; i < 4 * QueryRing::kPanels; ++i) {
      T* chunk = own + i / 4 * (QueryRing::kPanelBytes / sizeof(T)) +
                 (i % 4 * 128 + threadIdx.x % 128) * 8;
      const auto stored = load<8>(chunk);
      store(chunk, each_lane<8>([&](int c) { return stored[c] * problem_.query_scale(); }));
    }
    publish_to_async_units();
    asm volatile("bar.sync %0, 128;" ::"r"(1 + kGroups + group) : "memory");
  }

  __forceinline__ void start_scores(typename Softmax::Scores& scores, u32 queries,
                                    u32 count) const {
    const u64 a = tile_descriptor(queries), b = tile_descriptor(keys_.at(count));
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < ceil_div(Problem::kHeadSize, 16); ++part) {
      Problem::score(scores[0], a + (part / 4 * QueryRing::kPanelBytes + part % 4 * 32) / 16,
                     b + (part / 4 * KeyRing::kPanelBytes + part % 4 * 32) / 16, part > 0);
    }
    wgmma_commit();
  }

  static __forceinline__ Weights as_weights(const typename Softmax::Scores& scores) {
    auto weights =
        each_lane<kKeys / 16>([&](int part) { return as_left_operand<T>(&scores[0][8 * part]); });
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) asm volatile("" : "+r"(weights[i / 4][i % 4]));
    return weights;
  }

  __forceinline__ void start_output(typename Softmax::Output& output, const Weights& weights,
                                    u32 count) const {
    const u64 b = tile_descriptor(values_.at(count), ValueRing::kPanelBytes);
    values_.await(count);
    pin(output);
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < kKeys / 16; ++part)
      Problem::weigh(output[0], weights[part], b + part * 16 * 128 / 16, true);
    wgmma_commit();
  }

  Problem problem_;
  Values v_;
  Bias bias_;
  Fill fill_;
  char* shared_;
  QueryRing queries_;
  KeyRing keys_;
  ValueRing values_;
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill,
          class... Maps>
__forceinline__ void pipelined_attention(Problem problem, Queries, Keys, Values v, Bias bias,
                                         Fill fill, Maps... maps) {
  extern __shared__ __align__(128) char shared[];
  PipelinedAttention<Problem, Keys, Values, Bias, Fill>(problem, v, bias, fill, shared)
      .run(maps...);
}

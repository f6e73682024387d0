// Attention's two matmuls, on `mma.sync`. Each of a warp's blocks is 16 queries.
#pragma once

#include "attention_softmax.cuh"

template <class Problem>
struct MmaMatmuls {
  using T = typename Problem::T;
  using Unit = typename Problem::Unit;
  static constexpr bool kQueriesAreShared = false;
  static constexpr int kAlignment = 16, kKeys = Problem::kTileKeys, kChunk = 16 / sizeof(T);

  // One spare chunk on each line keeps the lines of a matrix in different banks.
  static constexpr int pitch(int head_size) { return head_size * sizeof(T) + 16; }
  static constexpr int tile_bytes(int head_size) { return kKeys * pitch(head_size); }

  template <int kHeadSize>
  static __forceinline__ int chunk_offset(int key, int chunk) {
    return key * pitch(kHeadSize) + chunk * 16;
  }

  static __forceinline__ void publish_tiles() {}

  template <int kBlocks, int kParts>
  static __forceinline__ void multiply_keys(f32 (&scores)[kBlocks][kKeys / 2],
                                            const Vec<u32, 4> (&queries)[kBlocks][kParts],
                                            const char* keys) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kBlocks * kKeys / 2; ++i) scores[i % kBlocks][i / kBlocks] = 0;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const auto rows =
          each_lane<kBlocks>([&](int i) { return Unit::prepare_a(queries[i][part]); });
#pragma unroll
      for (int j = 0; j < kKeys / 8; j += 2) {
        const int key = 8 * j + lane % 8 + lane / 16 * 8;
        multiply_pair<Unit>(
            scores, j, rows,
            load_matrices(keys + chunk_offset<kParts * 2 * kChunk>(key, 2 * part + lane / 8 % 2)));
      }
    }
  }

  template <int kBlocks, int kSums>
  static __forceinline__ void multiply_values(f32 (&output)[kBlocks][kSums],
                                              const f32 (&weights)[kBlocks][kKeys / 2],
                                              const char* values) {
    constexpr int kPitch = pitch(2 * kSums);
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < kKeys / (2 * kChunk); ++part) {
      const auto rows = each_lane<kBlocks>(
          [&](int i) { return Unit::prepare_a(as_left_operand<T>(&weights[i][part * kChunk])); });
      const char* keys = values + part * 2 * kChunk * kPitch;
#pragma unroll
      for (int j = 0; j < kSums / 4; j += 2) {
        Vec<u32, 4> words;
        if constexpr (kIsHalf<T>) {
          words = load_matrices_transposed(keys + lane % 16 * kPitch + (j + lane / 16) * 16);
        } else {
          words = each_lane<4>([&](int word) {
            const char* key = keys + (lane % 4 * 2 + word % 2) * kPitch;
            return reinterpret_cast<const u32*>(key)[8 * (j + word / 2) + lane / 4];
          });
        }
        multiply_pair<Unit>(output, j, rows, words);
      }
    }
  }
};

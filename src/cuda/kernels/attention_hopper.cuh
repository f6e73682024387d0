// Attention's two matmuls on Hopper's wgmma, which reads its tiles from shared memory itself.
// For half types.
#pragma once

#include "attention.cuh"
#include "hopper.cuh"

template <class Problem>
struct WgmmaMatmuls {
  using T = typename Problem::T;
  // Not in registers: CUDA 13.0's assembler can reuse those of an operand that a loop keeps.
  static constexpr bool kQueriesAreShared = true;
  static constexpr int kAlignment = 1024, kKeys = 64;
  static_assert(Problem::kTileKeys == kKeys && Problem::kTileQueries == kKeys);

  // A tile is cut into panels of 128 bytes a key.
  static constexpr int kPanelBytes = kKeys * 128;
  static constexpr int tile_bytes(int head_size) { return ceil_div(head_size, 64) * kPanelBytes; }

  template <int kHeadSize>
  static __forceinline__ int chunk_offset(int key, int chunk) {
    return chunk / 8 * kPanelBytes + swizzled(key, chunk % 8);
  }

  static __forceinline__ void publish_tiles() { publish_to_async_units(); }

  template <int kHeadSize>
  static __forceinline__ void multiply_keys(f32 (&scores)[1][kKeys / 2], const char* queries,
                                            const char* keys) {
    const u64 a = tile_descriptor(shared_address(queries));
    const u64 b = tile_descriptor(shared_address(keys));
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < kHeadSize / 16; ++part) {
      const int offset = (part / 4 * kPanelBytes + part % 4 * 32) / 16;
      Problem::score(scores[0], a + offset, b + offset, part > 0);
    }
    finish(scores);
  }

  template <int kSums>
  static __forceinline__ void multiply_values(f32 (&output)[1][kSums],
                                              const f32 (&weights)[1][kKeys / 2],
                                              const char* values) {
    constexpr int kParts = kKeys / 16;
    const u64 b = tile_descriptor(shared_address(values));
    auto a = each_lane<kParts>([&](int part) { return as_left_operand<T>(&weights[0][8 * part]); });
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i) asm volatile("" : "+r"(a[i / 4][i % 4]));
    pin(output);
    wgmma_fence();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int panel = 0; panel < ceil_div(kSums, 32); ++panel) {
        Problem::weigh(&output[0][32 * panel], a[part],
                       b + (panel * kPanelBytes + part * 16 * 128) / 16, true);
      }
    }
    finish(output);
  }

  template <class Sums>
  static __forceinline__ void finish(Sums& sums) {
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }
};

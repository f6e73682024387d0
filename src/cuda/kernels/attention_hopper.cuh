// Attention's two products on Hopper's warpgroups, which read keys and values from shared memory
// themselves. For half types.
#pragma once

#include "attention.cuh"
#include "hopper.cuh"

template <class Problem>
struct WarpgroupProducts {
  using T = typename Problem::T;
  static constexpr bool kWarpsAreIndependent = false;
  static constexpr int kAlignment = 1024, kKeys = Problem::kTileKeys;

  // A tile is cut along the depth into panels of 128 bytes a key.
  static constexpr int kPanelBytes = kKeys * 128;
  static constexpr int tile_bytes(int depth) { return ceil_div(depth, 64) * kPanelBytes; }

  template <int kDepth>
  static __forceinline__ int chunk_offset(int key, int chunk) {
    return chunk / 8 * kPanelBytes + swizzled(key, chunk % 8);
  }

  static __forceinline__ void publish_tiles() { publish_to_async_units(); }

  template <int kBlocks, int kParts>
  static __forceinline__ void multiply_keys(f32 (&scores)[kBlocks][kKeys / 2],
                                            const Vec<u32, 4> (&queries)[kBlocks][kParts],
                                            const char* keys) {
    const u64 tile = tile_descriptor(shared_address(keys));
    begin_products();
#pragma unroll
    for (int i = 0; i < kBlocks * kParts; ++i) {
      const int part = i % kParts;
      Problem::score(scores[i / kParts], queries[i / kParts][part],
                     tile + (part / 4 * kPanelBytes + part % 4 * 32) / 16, part > 0);
    }
    finish(scores);
  }

  template <int kBlocks, int kSums>
  static __forceinline__ void multiply_values(f32 (&output)[kBlocks][kSums],
                                              const f32 (&weights)[kBlocks][kKeys / 2],
                                              const char* values) {
    constexpr int kParts = kKeys / 16;
    const u64 tile = tile_descriptor(shared_address(values));
    auto rows = each_lane<kBlocks * kParts>(
        [&](int i) { return as_left_operand<T>(&weights[i / kParts][i % kParts * 8]); });
#pragma unroll
    for (int i = 0; i < 4 * kBlocks * kParts; ++i) asm volatile("" : "+r"(rows[i / 4][i % 4]));
    pin(output);
    begin_products();
#pragma unroll
    for (int i = 0; i < kBlocks * kParts; ++i) {
#pragma unroll
      for (int panel = 0; panel < ceil_div(kSums, 32); ++panel) {
        Problem::weigh(&output[i / kParts][32 * panel], rows[i],
                       tile + (panel * kPanelBytes + i % kParts * 16 * 128) / 16, true);
      }
    }
    finish(output);
  }

  template <class Sums>
  static __forceinline__ void finish(Sums& sums) {
    commit_products();
    wait_for_products<0>();
    pin(sums);
  }
};

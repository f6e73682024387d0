// Hopper's mbarriers, TMA, wgmma and clusters. Addresses are in shared memory.
#pragma once

#include "mma.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct Mbarrier {
  u32 address;

  __forceinline__ void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// At the same barrier of another block of the cluster.
  __forceinline__ void arrive_in(u32 block) const {
    asm volatile(
        "{ .reg .u32 remote;\n"
        "mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  __forceinline__ void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of the latest phase of this parity.
  __forceinline__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Lets TMA and wgmma see what this thread wrote to shared memory.
__forceinline__ void publish_to_async_units() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__forceinline__ void prefetch_tensor_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__forceinline__ void tma_load(u32 target, const TensorMap* map, int x, int y, Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(target),
      "l"(map), "r"(x), "r"(y), "r"(done.address)
      : "memory");
}

/// From one matrix of a batch that has two axes.
__forceinline__ void tma_load(u32 target, const TensorMap* map, int x, int y, int inner, int outer,
                              Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(target),
      "l"(map), "r"(x), "r"(y), "r"(inner), "r"(outer), "r"(done.address)
      : "memory");
}

constexpr u16 kBothBlocks = 0b11;

/// To the same place in both blocks of a cluster.
__forceinline__ void tma_load_multicast(u32 target, const TensorMap* map, int x, int y,
                                        Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(map), "r"(x), "r"(y), "r"(done.address), "h"(kBothBlocks)
      : "memory");
}

__forceinline__ void tma_load_multicast(u32 target, const TensorMap* map, int x, int y, int inner,
                                        int outer, Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(target),
      "l"(map), "r"(x), "r"(y), "r"(inner), "r"(outer), "r"(done.address), "h"(kBothBlocks)
      : "memory");
}

__forceinline__ void tma_prefetch(const TensorMap* map, int x, int y) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(map), "r"(x),
               "r"(y)
               : "memory");
}

/// One tap of consecutive windows, the first of which starts at (`x`, `y`) of `image`.
__forceinline__ void tma_load_im2col(u32 target, const TensorMap* map, int channel, int x, int y,
                                     int image, u16 tap_x, u16 tap_y, Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(target),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(done.address), "h"(tap_x), "h"(tap_y)
      : "memory");
}

/// The same, of a volume.
__forceinline__ void tma_load_im2col(u32 target, const TensorMap* map, int channel, int x, int y,
                                     int z, int image, u16 tap_x, u16 tap_y, u16 tap_z,
                                     Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};" ::"r"(target),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "r"(done.address), "h"(tap_x),
      "h"(tap_y), "h"(tap_z)
      : "memory");
}

/// Describes lines of 128 swizzled bytes, in groups of 8, to the tensor cores. If the lines run
/// across K, an operand wider than one continues in the next panel of them.
__forceinline__ u64 tile_descriptor(u32 address, u32 panel_bytes = 16) {
  // Addresses and offsets count 16 bytes.
  constexpr u32 kAddressMask = 0x3ffff;
  constexpr u64 kGroupStride = u64(8 * 128 >> 4) << 32;
  constexpr u64 kSwizzle128Bytes = u64(1) << 62;
  return (address & kAddressMask) >> 4 | u64(panel_bytes >> 4) << 16 | kGroupStride |
         kSwizzle128Bytes;
}

/// Describes matrices of 8 lines of 16 adjacent bytes, `group_bytes` apart along the lines.
__forceinline__ u64 unswizzled_descriptor(u32 address, u32 group_bytes) {
  constexpr u32 kAddressMask = 0x3ffff;
  return (address & kAddressMask) >> 4 | u64(group_bytes >> 4) << 32;
}

/// One of those, `bytes` further on, with `gap_bytes` between the two halves of its K.
__forceinline__ u64 advanced(u64 descriptor, u32 bytes, u32 gap_bytes) {
  const u32 low = u32(descriptor) + (bytes >> 4) + (gap_bytes >> 4 << 16);
  return descriptor >> 32 << 32 | low;
}

__forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the sums across the waits for them.
template <int kBlocks, int kCount>
__forceinline__ void pin(f32 (&sums)[kBlocks][kCount]) {
#pragma unroll
  for (int i = 0; i < kBlocks * kCount; ++i)
    asm volatile("" : "+f"(sums[i / kCount][i % kCount])::"memory");
}

template <int kBlocks, int kCount>
__forceinline__ void pin(i32 (&sums)[kBlocks][kCount]) {
#pragma unroll
  for (int i = 0; i < kBlocks * kCount; ++i)
    asm volatile("" : "+r"(sums[i / kCount][i % kCount])::"memory");
}

__forceinline__ void arrive_in_cluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
/// As `arrive_in_cluster`, but without waiting for this thread's writes to be seen.
__forceinline__ void arrive_in_cluster_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__forceinline__ void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same place in the shared memory of another block of the cluster.
template <class T>
__forceinline__ T* in_block(u32 block, T* own) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block));
  return other;
}

template <class S>
__forceinline__ void store_in_block(u32 block, u32 address, const S* four) {
  const auto words = each_lane<4>([&](int i) { return bit_cast<u32>(four[i]); });
  asm volatile(
      "{ .reg .u32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "st.shared::cluster.v4.b32 [remote], {%2, %3, %4, %5}; }" ::"r"(address),
      "r"(block), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

// Convolutions to few filters, where an im2col would spend its time reading each pixel again for
// every tap. A block keeps its filters in shared memory. Each of its warpgroups walks over tiles of
// the output, loads the *patch* of the image under each once, and multiplies every tap from that.
//
// A patch is a plane for each chunk of 16 bytes of channels. In a line of a plane, the pixels of
// one phase of the stride lie together. So any 8 adjacent windows read 128 adjacent bytes for a
// tap, which is the form that both `ldmatrix` and an unswizzled wgmma take.
//
// In a grouped convolution, a tile of filters reads only its own channels, and falls into *parts*
// that are multiplied apart: a group each, or a chunk that several share. No product mixes two
// groups, not even by zero, which would pass a NaN on.
#pragma once

#include "hopper.cuh"
#include "matmul_epilogue.cuh"
#include "window.cuh"

template <class Problem, class Geometry>
class PatchConvolution {
 public:
  __forceinline__ PatchConvolution(Problem problem, Geometry geometry, char* shared)
      : problem_(problem), geometry_(geometry), shared_(shared) {}

  template <class Epilogue>
  __forceinline__ void run(Epilogue epilogue) const {
    load_filters();
    wait_for_previous_kernel();
    const Index blocks = gridDim.x / kColumnTiles, workers = blocks * kGroups;
    Index tile = blockIdx.x / kColumnTiles + group() * blocks;
    if (tile < problem_.tiles()) load_patch(corner_of(tile), 0, 0);
    commit_copies();
    wait_for_copies<1>(publish);

    for (u32 count = 0; tile < problem_.tiles(); tile += workers) {
      const Corner corner = corner_of(tile);
      auto writer = writer_for(epilogue, pixels_of(corner));
      Sums sums[kSharers] = {};
#pragma unroll 1
      for (int step = 0; step < kSteps; ++step, ++count) {
        wait_for_own_copies<0>();
        publish();
        asm volatile("bar.sync %0, 128;" ::"r"(1 + group()) : "memory");
        const bool is_last = step + 1 == kSteps;
        if (!is_last || tile + workers < problem_.tiles())
          load_patch(is_last ? corner_of(tile + workers) : corner, is_last ? 0 : step + 1,
                     count + 1);
        commit_copies();
        multiply(sums, patch(count), shared_ + step * kStepFilterBytes);
      }
      if constexpr (kSharers == 2) keep_own_columns(sums);
      writer.write(sums[0]);
    }
  }

 private:
  using T = typename Problem::T;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kGroups = Problem::kWarpgroups;
  static constexpr int kColumns = Problem::kTileColumns, kColumnTiles = Problem::kColumnTiles;
  /// A *block* is 64 pixels of the output: 8 by 8, or a stretch of one line.
  static constexpr int kBlockY = Problem::kBlockY, kBlockX = 64 / kBlockY;
  static constexpr int kAcross = Problem::kTileX / kBlockX;
  static constexpr int kBlocks = Problem::kTileY / kBlockY * kAcross;
  /// A step takes `kPlanes` chunks of every tap. The tensor cores take those in pairs.
  static constexpr int kSteps = Problem::kSteps, kPlanes = Problem::kPlanes;
  static constexpr int kParts = Problem::kParts, kSharers = Problem::kGroupsInChunk;
  static constexpr int kPartPlanes = kPlanes / kParts, kPartColumns = kColumns / kParts;
  static constexpr int kStepChunks =
      kPartPlanes * Geometry::kSizeX * Geometry::kSizeY * Geometry::kSizeZ;
  static constexpr int kPairs = ceil_div(kStepChunks, 2);
  static constexpr int kStepFilterBytes = 2 * kPairs * kColumns * 16;
  static constexpr int kLineBytes = Geometry::kStrideX * Problem::kPhaseWidth * 16;
  static constexpr int kPatchBytes = kPlanes * Problem::kPlaneBytes;
  /// From 8 pixels of a block to the next.
  static constexpr int kOctetBytes = kBlockY > 1 ? Geometry::kStrideY* kLineBytes : 128;
  /// An odd chunk is paired with zeros, which follow the patches.
  static constexpr int kZerosOffset = kSteps * kStepFilterBytes + 2 * kGroups * kPatchBytes;

  using Sums = Sum<T>[kBlocks][kColumns / 2];

  /// Of a tile, in the output.
  struct Corner {
    Index image, z, y, x;
  };

  /// A warp's part of a tile, as `TileWriter` takes it.
  struct Pixels {
    Index column, column_end, row_end;
    Index first, width;
    Index lines_left, columns_left;

    __forceinline__ Index row_at(int block, int half) const {
      const int octet = threadIdx.x / 32 % 4 * 2 + half;
      const int y = block / kAcross * kBlockY + (kBlockY > 1 ? octet : 0);
      const int x =
          block % kAcross * kBlockX + (kBlockY > 1 ? 0 : 8 * octet) + threadIdx.x % 32 / 4;
      return y < lines_left && x < columns_left ? first + y * width + x : row_end;
    }
  };

  static __forceinline__ int group() { return shuffle(int(threadIdx.x / 128), 0); }

  static __forceinline__ void publish() {
    if constexpr (Problem::kUsesWgmma) publish_to_async_units();
  }

  template <class Epilogue>
  static __forceinline__ auto writer_for(Epilogue epilogue, const Pixels& pixels) {
    if constexpr (kParts == 1) {
      return TileWriter<T, kBlocks, kColumns, Epilogue, Pixels>(epilogue, pixels, 1);
    } else {
      return InOrderTileWriter<kBlocks, kColumns, Epilogue, Pixels>(epilogue, pixels, 1);
    }
  }

  __forceinline__ char* patch(u32 count) const {
    return shared_ + kSteps * kStepFilterBytes + (2 * group() + count % 2) * kPatchBytes;
  }

  __forceinline__ Corner corner_of(Index tile) const {
    const Index x = peel(tile, ceil_div(geometry_.output_x(), Problem::kTileX)) * Problem::kTileX;
    const Index y = peel(tile, ceil_div(geometry_.output_y(), Problem::kTileY)) * Problem::kTileY;
    const Index z = peel(tile, geometry_.output_z());
    return {tile, z, y, x};
  }

  __forceinline__ Pixels pixels_of(const Corner& corner) const {
    const Index height = geometry_.output_y(), width = geometry_.output_x();
    const Index line = (corner.image * geometry_.output_z() + corner.z) * height + corner.y;
    return {Index(blockIdx.x % kColumnTiles * kColumns),
            problem_.columns(),
            problem_.rows(),
            line * width + corner.x,
            width,
            height - corner.y,
            width - corner.x};
  }

  __forceinline__ void load_filters() const {
    constexpr int kBytes = kSteps * kStepFilterBytes;
    const char* own =
        reinterpret_cast<const char*>(problem_.filters()) + blockIdx.x % kColumnTiles * kBytes;
    for (int i = threadIdx.x * 16; i < kBytes; i += kGroups * 128 * 16)
      copy_chunk(shared_ + i, own + i, true);
    commit_copies();
    for (int i = threadIdx.x * 16; i < Problem::kZeroBytes; i += kGroups * 128 * 16)
      *reinterpret_cast<uint4*>(shared_ + kZerosOffset + i) = {};
  }

  __forceinline__ void load_patch(const Corner& corner, int step, u32 count) const {
    constexpr int kWidth = Problem::kPatchX, kHeight = Problem::kPatchY;
    const Geometry& g = geometry_;
    const int plane = threadIdx.x % kPlanes;
    const int channel =
        ((Problem::kGrouped ? blockIdx.x % kColumnTiles : step) * kPlanes + plane) * kChunk;
    char* target = patch(count) + plane * Problem::kPlaneBytes;
    const Index left = corner.x * Geometry::kStrideX - g.pad_x();
    const Index top = corner.y * Geometry::kStrideY - g.pad_y();
    const Index front = corner.z * Geometry::kStrideZ - g.pad_z();
#pragma unroll 2
    for (u32 i = threadIdx.x % 128 / kPlanes; i < Geometry::kSizeZ * kHeight * kWidth;
         i += 128 / kPlanes) {
      const u32 line = i / kWidth, across = i % kWidth;
      const Index x = left + across, y = top + (Geometry::kSizeZ > 1 ? line % kHeight : line);
      const Index z = front + (Geometry::kSizeZ > 1 ? line / kHeight * Geometry::kDilationZ : 0);
      const bool exists = UnsignedIndex(x) < g.input_x() && UnsignedIndex(y) < g.input_y() &&
                          UnsignedIndex(z) < g.input_z() && channel < Problem::kChannels;
      const Index pixel = ((corner.image * g.input_z() + z) * g.input_y() + y) * g.input_x() + x;
      const u32 place =
          across % Geometry::kStrideX * Problem::kPhaseWidth + across / Geometry::kStrideX;
      copy_chunk(target + line * kLineBytes + place * 16,
                 problem_.image() + (exists ? pixel * problem_.pixel_stride() + channel : 0),
                 exists);
    }
  }

  /// Within a patch, of chunk `i` of a part's K for the first pixels of `block`.
  static __forceinline__ int offset_of(int block, int part, int i) {
    return block / kAcross * kBlockY * Geometry::kStrideY * kLineBytes +
           block % kAcross * kBlockX * 16 + Problem::tap_offset(i / kPartPlanes) +
           (part * kPartPlanes + i % kPartPlanes) * Problem::kPlaneBytes;
  }

  /// From the first chunk of a pair to the second.
  __forceinline__ int gap_of(const char* patch, int block, int part, int pair) const {
    const int second = 2 * pair + 1 < kStepChunks ? offset_of(block, part, 2 * pair + 1)
                                                  : int(shared_ + kZerosOffset - patch);
    return second - offset_of(block, part, 2 * pair);
  }

  static __forceinline__ int filter_offset(int part, int pair) {
    return 2 * (part * kPairs + pair) * kPartColumns * 16;
  }

  __forceinline__ void multiply(Sums (&sums)[kSharers], const char* patch,
                                const char* filters) const {
    if constexpr (Problem::kUsesWgmma) {
      multiply_by_warpgroup(sums[0], patch, filters);
    } else {
#pragma unroll
      for (int i = 0; i < kPairs * kParts; ++i)
        multiply_by_warp(sums, patch, filters, i % kParts, i / kParts);
    }
  }

  __forceinline__ void multiply_by_warpgroup(Sums& sums, const char* patch,
                                             const char* filters) const {
    const u64 a = unswizzled_descriptor(shared_address(patch), kOctetBytes);
    const u64 b = unswizzled_descriptor(shared_address(filters), 128);
    pin(sums);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kPairs * kParts * kBlocks; ++i) {
      const int block = i % kBlocks, part = i / kBlocks % kParts, pair = i / kBlocks / kParts;
      Problem::multiply(
          &sums[block][part * kPartColumns / 2],
          advanced(a, offset_of(block, part, 2 * pair), gap_of(patch, block, part, pair)),
          advanced(b, filter_offset(part, pair), kPartColumns * 16), true);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }

  __forceinline__ void multiply_by_warp(Sums (&sums)[kSharers], const char* patch,
                                        const char* filters, int part, int pair) const {
    using Unit = typename Problem::Unit;
    const int lane = threadIdx.x % 32;
    const char* own_row =
        patch + (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * kOctetBytes + lane % 8 * 16;
    const char* own_column =
        filters + filter_offset(part, pair) +
        (lane / 8 % 2 * kPartColumns + (lane / 16 * 8 + lane % 8) % kPartColumns) * 16;
    const auto words = each_lane<kBlocks>([&](int block) {
      return load_matrices(own_row + offset_of(block, part, 2 * pair) +
                           lane / 16 * gap_of(patch, block, part, pair));
    });
    if constexpr (kPartColumns > 8) {
      const auto rows =
          each_lane<kBlocks>([&](int block) { return Unit::prepare_a(words[block]); });
#pragma unroll
      for (int j = 0; j < kPartColumns / 8; j += 2)
        multiply_pair<Unit>(sums[0], part * kPartColumns / 8 + j, rows,
                            load_matrices(own_column + 8 * j * 16));
    } else {
      const Vec<u32, 4> columns = load_matrices(own_column);
#pragma unroll
      for (int i = 0; i < kBlocks * kSharers; ++i) {
        const int block = i / kSharers, sharer = i % kSharers;
        const bool is_own = kSharers == 1 || lane % 4 / 2 == sharer;
        const auto rows = each_lane<4>([&](int word) { return is_own ? words[block][word] : 0; });
        Unit::multiply(&sums[sharer][block][4 * part], rows, {columns[0], columns[1]});
      }
    }
  }

  /// Of two groups in a chunk, each has sums of its own, and half of the lanes have its columns.
  static __forceinline__ void keep_own_columns(Sums (&sums)[kSharers]) {
    const u32 is_second = mask_if_equal(threadIdx.x % 4 / 2, 1);
#pragma unroll
    for (int i = 0; i < kBlocks * kColumns / 2; ++i) {
      const int block = i % kBlocks, k = i / kBlocks;
      sums[0][block][k] = bit_cast<f32>(bit_cast<u32>(sums[0][block][k]) & ~is_second |
                                        bit_cast<u32>(sums[1][block][k]) & is_second);
    }
  }

  Problem problem_;
  Geometry geometry_;
  char* shared_;
};

template <class Problem, class Geometry, class Epilogue>
__forceinline__ void conv_patches(Problem problem, Geometry geometry, Epilogue epilogue) {
  extern __shared__ __align__(128) char shared[];
  PatchConvolution<Problem, Geometry>(problem, geometry, shared).run(epilogue);
}

// Convolutions to few filters, where an im2col would spend its time reading each pixel again for
// every tap. A block keeps its filters in shared memory. Each of its warpgroups walks over tiles of
// the output, loads the *patch* of the image under each once, and multiplies every tap from that.
//
// A patch is a plane for each chunk of 16 bytes of channels. In a line of a plane, the pixels of
// one phase of the stride lie together. So any 8 adjacent windows read 128 adjacent bytes for a
// tap, which is the form that both `ldmatrix` and an unswizzled wgmma take.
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
      TileWriter<T, kBlocks, kColumns, Epilogue, Pixels> writer(epilogue, pixels_of(corner), 1);
      Sums sums = {};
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
      writer.write(sums);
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
  static constexpr int kStepChunks =
      kPlanes * Geometry::kSizeX * Geometry::kSizeY * Geometry::kSizeZ;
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
    const int plane = threadIdx.x % kPlanes, channel = (step * kPlanes + plane) * kChunk;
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

  /// Within a patch, of chunk `i` of a step's K for the first pixels of `block`.
  static __forceinline__ int offset_of(int block, int i) {
    return block / kAcross * kBlockY * Geometry::kStrideY * kLineBytes +
           block % kAcross * kBlockX * 16 + Problem::tap_offset(i / kPlanes) +
           i % kPlanes * Problem::kPlaneBytes;
  }

  /// From the first chunk of a pair to the second.
  __forceinline__ int gap_of(const char* patch, int block, int pair) const {
    const int second = 2 * pair + 1 < kStepChunks ? offset_of(block, 2 * pair + 1)
                                                  : int(shared_ + kZerosOffset - patch);
    return second - offset_of(block, 2 * pair);
  }

  __forceinline__ void multiply(Sums& sums, const char* patch, const char* filters) const {
    if constexpr (Problem::kUsesWgmma) {
      const u64 a = unswizzled_descriptor(shared_address(patch), kOctetBytes);
      const u64 b = unswizzled_descriptor(shared_address(filters), 128);
      pin(sums);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kPairs * kBlocks; ++i) {
        const int pair = i / kBlocks, block = i % kBlocks;
        Problem::multiply(sums[block],
                          advanced(a, offset_of(block, 2 * pair), gap_of(patch, block, pair)),
                          advanced(b, 2 * pair * kColumns * 16, kColumns * 16), true);
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);
    } else {
      using Unit = typename Problem::Unit;
      const int lane = threadIdx.x % 32;
      const char* own_row =
          patch + (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * kOctetBytes + lane % 8 * 16;
      const char* own_column = filters + (lane / 8 % 2 * kColumns + lane / 16 * 8 + lane % 8) * 16;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const auto rows = each_lane<kBlocks>([&](int block) {
          return Unit::prepare_a(load_matrices(own_row + offset_of(block, 2 * pair) +
                                               lane / 16 * gap_of(patch, block, pair)));
        });
#pragma unroll
        for (int j = 0; j < kColumns / 8; j += 2)
          multiply_pair<Unit>(sums, j, rows,
                              load_matrices(own_column + (2 * pair * kColumns + 8 * j) * 16));
      }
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

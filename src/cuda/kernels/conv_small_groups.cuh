// Convolutions whose groups are narrower than a tile, and have as many filters as channels. A block
// takes a *bundle* of adjacent groups, 128 bytes of each pixel, and multiplies only the fragments
// on the diagonal. No product mixes two groups, not even by zero, which would pass a NaN on.
#pragma once

#include "matmul.cuh"

/// The filters of a bundle, as lines along its taps and channels. Each stores `kSpan` channels.
template <class Stored>
struct BundledFilters : Stored {
  using Line = Index;
  static constexpr bool kAligned = true;
  static constexpr int kBundle = Stored::kBundle, kSpan = Stored::kSpan;

  __forceinline__ Line line(Index bundle, Index index) const {
    return min(bundle * kBundle + index, Stored::kFilters - 1);
  }
  __forceinline__ Index find(Line filter, Index k) const {
    const Index channel = peel(k, kBundle);
    const bool is_own = channel / kSpan == filter % kBundle / kSpan;
    return is_own ? (filter * Stored::kTaps + k) * kSpan + channel % kSpan : kAbsent;
  }
};

/// An A operand whose channels begin with `first`, with zeros in place of all but those of `group`.
template <class T, int kGroup>
__forceinline__ Vec<u32, 4> only_group(Vec<u32, 4> rows, int first, int group) {
  constexpr int kPerWord = 4 / sizeof(T);
  if constexpr (kGroup >= 8 * kPerWord) return rows;
  return each_lane<4>([&](int word) {
    const int channel = first + word / 2 * 4 * kPerWord;
    if constexpr (kGroup >= 4 * kPerWord) return channel / kGroup == group ? rows[word] : 0;
    return rows[word] &
           mask_if_equal(threadIdx.x % 4 * kPerWord / kGroup, group - channel / kGroup);
  });
}

template <class Problem, class A, class B, class Epilogue>
__forceinline__ void conv_small_groups(Problem problem, A a, B b, Epilogue epilogue) {
  using T = typename Problem::T;
  using Unit = typename Problem::Unit;
  constexpr int kRows = Problem::kTileRows, kBundle = Problem::kTileColumns, kBlocks = kRows / 64;
  constexpr int kGroup = Problem::kGroupChannels, kFragmentK = 32 / sizeof(T);
  // Groups that share a fragment's 8 columns each have their own sums.
  constexpr int kSharers = ceil_div(8, kGroup);

  Index row = blockIdx.x;
  const Index bundle = peel(row, problem.batches());
  row *= kRows;
  const auto load_a =
      tile_loader<T, kRows>(a, bundle, problem.rows(), [&](int i) { return row + i; });
  const auto load_b = tile_loader<T, kBundle>(b, bundle, kBundle, [](int i) { return i; });
  const int warp_row = threadIdx.x / 32 * 16 * kBlocks;
  f32 shares[kSharers][kBlocks][kBundle / 2] = {};
  each_step(problem, load_a, load_b, [&](const char* tile_a, const char* tile_b) {
#pragma unroll
    for (int first = 0; first < kBundle; first += kFragmentK) {
      const int chunk = 2 * first / kFragmentK;
      const auto meets = [&](int filter, int count) {
        return filter / kGroup <= (first + kFragmentK - 1) / kGroup &&
               (filter + count - 1) / kGroup >= first / kGroup;
      };
      const auto rows = each_lane<kBlocks>(
          [&](int i) { return load_a.as_rows(tile_a, warp_row + 16 * i, chunk); });
#pragma unroll
      for (int pair = 0; pair < kBundle; pair += 16) {
        if (!meets(pair, 16)) continue;
        const Vec<u32, 4> words = load_b.as_columns(tile_b, pair, chunk);
#pragma unroll
        for (int i = 0; i < 2 * kSharers * kBlocks; ++i) {
          const int half = i % 2, sharer = i / 2 % kSharers, block = i / 2 / kSharers;
          const int filter = pair + 8 * half + sharer * kGroup;
          if (!meets(filter, 1)) continue;
          Unit::multiply(
              &shares[sharer][block][filter / 8 * 4],
              Unit::prepare_a(only_group<T, kGroup>(rows[block], first, filter / kGroup)),
              Unit::prepare_b(words[2 * half], words[2 * half + 1]));
        }
      }
    }
  });

  f32 sums[kBlocks][kBundle / 2] = {};
#pragma unroll
  for (int i = 0; i < kSharers * kBlocks * kBundle / 2; ++i) {
    const int k = i % (kBundle / 2), block = i / (kBundle / 2) % kBlocks,
              sharer = i / (kBundle / 2) / kBlocks;
    const u32 mask = kSharers == 1 ? ~0U : mask_if_equal(threadIdx.x % 4 * 2 / kGroup, sharer);
    sums[block][k] = bit_cast<f32>(bit_cast<u32>(sums[block][k]) |
                                   bit_cast<u32>(shares[sharer][block][k]) & mask);
  }
  const WarpTile tile{row + warp_row, bundle * kBundle, problem.rows(), B::kFilters};
  InOrderTileWriter<kBlocks, kBundle, Epilogue>(epilogue, tile, 16).write(sums);
}

// Block-quantized weights that decode straight into the A operand of the tensor cores, for half
// types. The matmul is computed transposed, so that it can have as few as 8 rows.
//
// A *tile* is 16 columns, and a *step* 64 of K. Each lane has its own words of a tile's step, in
// the order that codegen/weight_fragments.cpp gives them.
#pragma once

#include "mma.cuh"

constexpr int kStepK = 64;

/// Arithmetic on two halves in one word.
template <class T>
struct HalfPairs {
  /// An integer `q` of the weights, put in the mantissa of this, makes `kOffset + q`.
  static constexpr u32 kCarrier = kSame<T, f16> ? 0x64006400 : 0x43004300;
  static constexpr f32 kOffset = kSame<T, f16> ? 1024 : 128;

  static __forceinline__ u32 of(f32 x) { return narrow_pair<T>(x, x); }

  static __forceinline__ u32 both(u32 pair, int half) {
    constexpr u32 kLowTwice = 0x1010, kHighTwice = 0x3232;
    return __byte_perm(pair, pair, half == 0 ? kLowTwice : kHighTwice);
  }

  static __forceinline__ u32 multiply_add(u32 a, u32 b, u32 c) {
    if constexpr (kSame<T, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    if constexpr (kSame<T, bf16>) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }

  static __forceinline__ u32 multiply(u32 a, u32 b) {
    constexpr u32 kMinusZeros = 0x80008000;
    if constexpr (kSame<T, bf16>) return multiply_add(a, b, kMinusZeros);
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  /// `word & mask | kCarrier`, in one instruction.
  static __forceinline__ u32 carried(u32 word, u32 mask) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(kCarrier));
    return word;
  }
};

template <class Stored>
struct WeightFragments : Stored {
  using T = typename Stored::T;
  using Pairs = HalfPairs<T>;
  static constexpr int kBits = Stored::kBits, kParts = kBits / 4;
  static constexpr int kBlocksPerStep = Stored::kBlocksPerStep;
  static constexpr int kStepBytes = 16 * kStepK * kBits / 8;

  /// A lane's share of one step of a tile. A word of scales is for its two columns.
  struct Step {
    Vec<Vec<u32, 4>, kParts> words;
    Vec<u32, kBlocksPerStep> scales;
    Vec<u32, kBlocksPerStep> zero_points;
  };

  __forceinline__ const u32* words_of(Index tile, int step) const {
    return this->quantized() + (i64(tile) * Stored::kSteps + step) * (kStepBytes / 4);
  }

  /// Of the words for columns `g` and `g + 8`, among the scales or the zero points.
  static __forceinline__ Index scales_of(Index tile, int step, int g) {
    constexpr int kGroups = ceil_div(Stored::kSteps, Stored::kStepsPerBlock);
    return ((tile * kGroups + step / Stored::kStepsPerBlock) * 8 + g) * kBlocksPerStep;
  }

  __forceinline__ Step load_step(Index tile, int step) const {
    const int lane = threadIdx.x % 32;
    const auto by_block = [&](const u32* words) {
      return bit_cast<Vec<u32, kBlocksPerStep>>(
          load<kBlocksPerStep>(words + scales_of(tile, step, lane / 4)));
    };
    Step own{
        each_lane<kParts>([&](int part) {
          return bit_cast<Vec<u32, 4>>(load_once(words_of(tile, step) + (32 * part + lane) * 4));
        }),
        by_block(this->scales())};
    if constexpr (!Stored::kOneZeroPoint) own.zero_points = by_block(this->zero_points());
    return own;
  }

  /// By the lanes of a warp.
  __forceinline__ void prefetch(Index tile, int first_step, int end_step) const {
    prefetch_to_l2(words_of(tile, first_step), (end_step - first_step) * kStepBytes);
    const Index first = scales_of(tile, first_step, 0);
    prefetch_to_l2(this->scales() + first, (scales_of(tile, end_step, 0) - first) * sizeof(u32));
  }

  /// As `load_step`, but into the lane's own slots in shared memory, and asynchronously. The slots
  /// of `kLanes` lanes make one stage.
  template <int kLanes>
  struct Slots {
    uint4 words[kParts][kLanes];
    Packed<u32, kBlocksPerStep> numbers[Stored::kOneZeroPoint ? 1 : 2][kLanes];

    __forceinline__ Step read(int slot) const {
      using ByBlock = Vec<u32, kBlocksPerStep>;
      Step own{
          each_lane<kParts>([&](int part) { return bit_cast<Vec<u32, 4>>(words[part][slot]); }),
          bit_cast<ByBlock>(numbers[0][slot])};
      if constexpr (!Stored::kOneZeroPoint) own.zero_points = bit_cast<ByBlock>(numbers[1][slot]);
      return own;
    }
  };

  template <int kLanes>
  __forceinline__ void copy_step(Index tile, int step, Slots<kLanes>& slots, int slot) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      copy_chunk(&slots.words[part][slot], words_of(tile, step) + (32 * part + lane) * 4, true);
    const auto copy_numbers = [&](int which, const u32* words) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(
                       shared_address(&slots.numbers[which][slot])),
                   "l"(words + scales_of(tile, step, lane / 4)), "n"(4 * kBlocksPerStep)
                   : "memory");
    };
    copy_numbers(0, this->scales());
    if constexpr (!Stored::kOneZeroPoint) copy_numbers(1, this->zero_points());
  }

  /// The A operand for 16 of a step's K. Each weight is rounded once.
  static __forceinline__ Vec<u32, 4> fragment(const Step& step, int quarter) {
    const int block = quarter * kBlocksPerStep / 4;
    return each_lane<4>([&](int i) {
      u32 carried;
      f32 unit = 1;
      if constexpr (kBits == 8) {
        constexpr u32 kLowBytes = 0x5150, kHighBytes = 0x5352;
        carried = __byte_perm(step.words[quarter / 2][quarter % 2 * 2 + i / 2], Pairs::kCarrier,
                              i % 2 == 0 ? kLowBytes : kHighBytes);
      } else if constexpr (kSame<T, f16>) {
        // Every other value may stay four bits up, which saves its shift.
        carried = Pairs::carried(step.words[0][quarter] >> (i / 2 * 8), 0x000f000f << (i % 2 * 4));
        unit = i % 2 == 0 ? 1 : 1.0F / 16;
      } else {
        carried = Pairs::carried(step.words[0][quarter] >> (4 * i), 0x000f000f);
      }
      u32 steps = Pairs::multiply_add(carried, Pairs::of(unit),
                                      Pairs::of(-Pairs::kOffset * unit - Stored::kZeroPoint));
      if constexpr (!Stored::kOneZeroPoint)
        steps =
            Pairs::multiply_add(Pairs::both(step.zero_points[block], i % 2), Pairs::of(-1), steps);
      return Pairs::multiply(steps, Pairs::both(step.scales[block], i % 2));
    });
  }

  // As a source of the tiled matmul, which takes 8 of one column's K from four lanes' words.
  using Line = Index;
  __forceinline__ Line line(Index, Index column) const { return column; }

  __forceinline__ Vec<f32, 8> decode(Line column, Index k) const {
    const Index tile = column / 16;
    const int g = column % 8, step = k / kStepK, quarter = k % kStepK / 16;
    const int i = column % 16 / 8 + k % 16 / 8 * 2;
    const auto number = [&](const u32* words) {
      const u32* pair = words + scales_of(tile, step, g) + quarter * kBlocksPerStep / 4;
      return widen(reinterpret_cast<const T*>(pair)[i % 2]);
    };
    const f32 scale = number(this->scales());
    f32 zero_point = Stored::kZeroPoint;
    if constexpr (!Stored::kOneZeroPoint) zero_point = number(this->zero_points());
    const int word = kBits == 4 ? quarter : quarter / 2 * 128 + quarter % 2 * 2 + i / 2;
    return each_lane<8>([&](int c) {
      const int shift = kBits == 4 ? 4 * i + 16 * (c % 2) : 16 * (i % 2) + 8 * (c % 2);
      const u32 bits = words_of(tile, step)[word + (4 * g + c / 2) * 4] >> shift;
      return (f32(bits & ((1 << kBits) - 1)) - zero_point) * scale;
    });
  }
};

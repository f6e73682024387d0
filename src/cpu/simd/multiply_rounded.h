// Block-quantized weights times rows that are rounded to int8, by dot products. The weights are
// unpacked in registers, and the exact sums of each run are scaled into float32.
#pragma once

#include "cpu/simd/multiply_blocks.h"
#include "cpu/simd/multiply_int8.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON

// Each way of multiplying adds four unsigned weights times four signed elements to a lane.

#if HWY_ARCH_X86
template <int Bits>
struct WeightDot {
  static constexpr int kLoweredBy = 0;
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector weights, WordVector x) {
    return Int8Dot::add_products(sum, weights, x);
  }
  static HWY_INLINE WordVector total(WordVector sum) { return sum; }
};

/// `vpmaddubsw`, with two sums of int16 in a lane. Weights of 4 bits cannot overflow those in a
/// run.
struct NibbleMaddubs {
  static_assert(kLongestRun / 2 * 15 * INT8_MAX <= INT16_MAX);
  static constexpr int kLoweredBy = 0;
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector weights, WordVector x) {
    WordVector pairs;
    asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs.raw)
        : "v"(weights.raw), "v"(x.raw));
    return sum;
  }
  static HWY_INLINE WordVector total(WordVector sum) {
    asm("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "v"(hn::Set(kWordTag, 0x10001).raw));
    return sum;
  }
};
#else
/// `sdot` takes int8 on both sides, so a weight of 8 bits is lowered by 128.
template <int Bits>
struct WeightDot {
  static constexpr int kLoweredBy = Bits == 8 ? 128 : 0;
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector weights, WordVector x) {
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(x.raw));
    return sum;
  }
  static HWY_INLINE WordVector total(WordVector sum) { return sum; }
};
#endif

template <int Bits>
HWY_FLATTEN bool round_row(const float* row, int64_t count, int64_t run, int8_t* values,
                           RoundedRun* runs) {
  constexpr float kLeastRange = 0x1p-100F;  // Keeps the scale's inverse finite.
  constexpr hn::Rebind<int8_t, Tag> kNarrow;
  bool is_finite = true;
  for (int64_t i = 0; i < count; ++i) {
    // Magnitudes are ordered as their bits are, with NaN above infinity.
    WordVector bits = hn::BitCast(kWordTag, splat(kLeastRange));
    for (int64_t k = i * run; k < (i + 1) * run; k += kLanes)
      bits = hn::Max(bits, hn::BitCast(kWordTag, hn::Abs(load(row + k))));
    const float range = hn::GetLane(hn::BitCast(kTag, hn::MaxOfLanes(kWordTag, bits)));
    is_finite &= range < kInfinity;
    const Vector inverse = splat(INT8_MAX / range);
    WordVector sum = hn::Zero(kWordTag);
    for (int64_t k = i * run; k < (i + 1) * run; k += kLanes) {
      const WordVector rounded = hn::NearestInt(load(row + k) * inverse);
      hn::StoreU(hn::DemoteTo(kNarrow, rounded), kNarrow, values + k);
      sum += rounded;
    }
    runs[i] = {range / INT8_MAX, static_cast<float>(hn::GetLane(hn::SumOfLanes(kWordTag, sum)))};
  }
  if constexpr (Bits == 4) {
    // The low halves of a word's bytes are its even weights, and the high halves its odd ones.
    static constexpr std::array<int8_t, 16> kOrder{0, 2,  4,  6,  1, 3,  5,  7,
                                                   8, 10, 12, 14, 9, 11, 13, 15};
    constexpr hn::FixedTag<int8_t, kOrder.size()> kBytes;
    const auto order = hn::LoadU(kBytes, kOrder.data());
    for (int8_t* some = values; some < values + count * run; some += kOrder.size())
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(kBytes, some), order), kBytes, some);
  }
  return is_finite;
}

/// The `part`-th group of four weights in each word, one in each byte.
template <class Unit, int Bits>
HWY_INLINE WordVector weight_group(WordVector words, int part) {
  if constexpr (Bits == 4)
    return (part == 0 ? words : hn::ShiftRight<4>(words)) & hn::Set(kWordTag, 0x0f0f0f0f);
  return words ^ hn::BitCast(kWordTag, hn::Set(hn::Repartition<uint8_t, Tag>(), Unit::kLoweredBy));
}

// NOLINTBEGIN(modernize-avoid-c-arrays): as in `RegisterTile`.

/// The exact sums of one run, for some rows and one panel.
template <class Unit, int Bits, int Height>
struct RunSums {
  WordVector sums[Height][kPanelVectors];

  HWY_INLINE RunSums(Rows<const uint8_t> x, const uint32_t* quantized, int64_t words) {
    constexpr int kParts = 8 / Bits;
    constexpr int64_t kAhead = 4096 / sizeof(uint32_t);
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      HEADRACE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = hn::Zero(kWordTag);
    }
    do {
      HEADRACE_UNROLL
      for (int64_t i = 0; i < kPanelWidth; i += 16) __builtin_prefetch(quantized + kAhead + i);
      HEADRACE_UNROLL
      for (int part = 0; part < kParts; ++part, x.data += kInt8Group) add(x, quantized, part);
      quantized += kPanelWidth;
    } while (--words > 0);
  }

  HWY_INLINE void add(Rows<const uint8_t> x, const uint32_t* quantized, int part) {
    // Or the compiler keeps the words from part to part, in registers that the sums need.
    if constexpr (Height > 4) asm volatile("" : "+r"(quantized));
    WordVector weights[kPanelVectors];
    HEADRACE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      weights[v] = weight_group<Unit, Bits>(load_quantized(quantized + v * kLanes), part);
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      const WordVector group = hn::Set(kWordTag, static_cast<int32_t>(word_at(x[r])));
      HEADRACE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        sums[r][v] = Unit::add_products(sums[r][v], weights[v], group);
    }
  }

  /// Adds them to `totals`, less `excess(the run's sum, column)`, and scaled.
  template <class Excess>
  HWY_INLINE void scale_into(float* totals, Rows<const RoundedRun> runs, const float* scales,
                             const Excess& excess) const {
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      const RoundedRun run = *runs[r];
      HEADRACE_UNROLL
      for (int64_t c = 0; c < kPanelWidth; c += kLanes) {
        float* total = totals + r * kPanelWidth + c;
        const Vector exact =
            hn::ConvertTo(kTag, Unit::total(sums[r][c / kLanes])) - excess(run.sum, c);
        store(hn::MulAdd(exact * load(scales + c), splat(run.scale), load(total)), total);
      }
    }
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

template <class Unit, int Bits, int Height>
HWY_NOINLINE HWY_FLATTEN void rounded_microkernel(const RoundedBlockGemm& p, int64_t row,
                                                  int64_t column) {
  constexpr int64_t kScalesAhead = 4 * kPanelWidth;
  const BlockPanels b = p.b;  // A copy, which stores cannot be thought to change.
  const int64_t run = p.run;
  const int64_t scale_bytes = b.has_short_scales ? sizeof(uint16_t) : sizeof(float);
  const int64_t words_per_run = run * Bits / 32;
  const int64_t blocks = b.words / b.words_per_block;
  const uint32_t* quantized = b.quantized + column * b.words;
  Rows<const uint8_t> x{reinterpret_cast<const uint8_t*>(p.a[row]), p.a.stride};
  Rows<const RoundedRun> runs = p.runs.from(row, 0);
  // The registers are full of integers, so the totals and the scales stay in memory.
  alignas(kCacheLine) std::array<float, (Height + 1) * kPanelWidth> room{};
  float* totals = room.data();
  asm("" : "+r"(totals) : : "memory");
  float* scales = totals + Height * kPanelWidth;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t offset = column * blocks + block * kPanelWidth;
    HEADRACE_UNROLL
    for (int64_t i = 0; i < kPanelWidth; i += 16)
      __builtin_prefetch(static_cast<const char*>(b.scales) +
                         (offset + kScalesAhead + i) * scale_bytes);
    HEADRACE_UNROLL
    for (int64_t c = 0; c < kPanelWidth; c += kLanes) store(scales_at(b, offset + c), scales + c);
    asm("" : : : "memory");
    for (int64_t word = 0; word < b.words_per_block; word += words_per_run) {
      const RunSums<Unit, Bits, Height> sums(x, quantized, words_per_run);
      if (b.zero_points == nullptr) {
        sums.scale_into(totals, runs, scales, [&](float sum, int64_t /*c*/) {
          return splat((b.zero_point - Unit::kLoweredBy) * sum);
        });
      } else {
        sums.scale_into(totals, runs, scales, [&](float sum, int64_t c) {
          return (load(b.zero_points + offset + c) - splat(Unit::kLoweredBy)) * splat(sum);
        });
      }
      quantized += words_per_run * kPanelWidth;
      x.data += run;
      ++runs.data;
    }
  }
  for (int64_t c = 0; c < std::min(kPanelWidth, p.columns - column); c += kLanes) {
    RegisterTile<Height, 1> tile;
    tile.for_each([&](Vector& sum, int r, int64_t) { sum = load(totals + r * kPanelWidth + c); });
    tile.write(p.c, p.finish, row, column + c, p.columns - column - c);
  }
}

template <class Unit, int Bits>
void multiply_rounded(const RoundedBlockGemm& p) {
  static constexpr std::array kByHeight{
      rounded_microkernel<Unit, Bits, 1>, rounded_microkernel<Unit, Bits, 2>,
      rounded_microkernel<Unit, Bits, 3>, rounded_microkernel<Unit, Bits, 4>,
      rounded_microkernel<Unit, Bits, 5>, rounded_microkernel<Unit, Bits, 6>};
  // With 16 registers, a taller tile would leave none for unpacking.
  const RowTiles tiles(p.rows, kPanelVectors == 4 ? kTileRows : kTileRows - 1);
  for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
    for (int64_t tile = 0; tile < tiles.count(); ++tile)
      kByHeight[tiles.height(tile) - 1](p, tiles.start(tile), column);
  }
}

template <class Unit, int Bits>
inline constexpr RoundedBlockRoutines kRounded{round_row<Bits>, multiply_rounded<Unit, Bits>};

#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
inline constexpr RoundedBlockRoutines kRoundedWithoutDot = kRounded<NibbleMaddubs, 4>;
#else
inline constexpr RoundedBlockRoutines kRoundedWithoutDot{};
#endif

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

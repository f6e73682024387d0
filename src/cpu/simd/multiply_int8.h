// GEMM microkernels for uint8 by int8. A lane holds four elements along K of one column, and no sum
// ever saturates.
#pragma once

#include <cstring>
#include <numeric>
#include <ranges>
#include <span>

#include "cpu/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

// Each way of multiplying takes a group of four int8 in `kParts` parts.

struct WholeGroups {
  static constexpr int kParts = 1;
  static HWY_INLINE WordVector right(WordVector group, int /*part*/) { return group; }
};

// All four at once, by VNNI or Arm's `udot`. In assembly, since only some processors of a Highway
// target have the instruction.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct Int8Dot : WholeGroups {
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
};
#elif HWY_TARGET == HWY_NEON
/// `udot` takes uint8 on both sides, so each weight is raised by 128.
struct Int8Dot : WholeGroups {
  static constexpr uint32_t kRaisedBy = 128;
  static HWY_INLINE WordVector right(WordVector group, int /*part*/) {
    return group ^ hn::BitCast(kWordTag, hn::Set(hn::Repartition<uint8_t, Tag>(), kRaisedBy));
  }
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
    asm(".arch armv8.2-a+dotprod\n udot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};
#endif

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
/// The even elements and the odd ones, as int16.
struct Widening {
  static constexpr int kParts = 2;
  static constexpr hn::Repartition<int16_t, Tag> kHalves{};

  static HWY_INLINE uint32_t left(uint32_t group, int part) { return group >> 8 * part & 0xff00ff; }
  static HWY_INLINE WordVector right(WordVector group, int part) {
    const auto halves = hn::BitCast(kHalves, group);
    return hn::BitCast(kWordTag, hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(halves) : halves));
  }
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
    WordVector unused = sum;  // On x86, one sum takes both products.
    sum = hn::ReorderWidenMulAccumulate(kWordTag, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b),
                                        sum, unused);
    asm("" : "+v"(sum.raw));  // Left to regroup the additions, the compiler runs out of registers.
    return sum;
  }
};
#else
/// One element at a time, as int32.
struct Widening {
  static constexpr int kParts = 4;
  static HWY_INLINE uint32_t left(uint32_t group, int part) { return group >> 8 * part & 0xff; }
  static HWY_INLINE WordVector right(WordVector group, int part) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(group, 24 - 8 * part));
  }
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
    return sum + a * b;
  }
};
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// `vpmaddubsw` adds pairs of products in int16, and may saturate. It gets only the groups whose
/// weights are too small to saturate it, as nearly all trained ones are.
struct Maddubs : WholeGroups {
  static HWY_INLINE WordVector add_products(WordVector sum, WordVector a, WordVector b) {
    // The ones stay in memory, since the tile leaves no register for them.
    static constexpr auto kOnes = [] {
      std::array<int16_t, 2 * kLanes> ones{};
      ones.fill(1);
      return ones;
    }();
    WordVector products = pair_sums(a, b);
    asm("vpmaddwd %2, %1, %1\n vpaddd %1, %0, %0" : "+v"(sum.raw), "+v"(products.raw) : "m"(kOnes));
    return sum;
  }

  static HWY_INLINE bool may_saturate(const int32_t* weights) {
    constexpr hn::Repartition<int16_t, Tag> kHalves;
    auto largest = hn::Zero(kHalves);
    HEADRACE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const WordVector pairs =
          pair_sums(hn::Set(kWordTag, 0x01010101), hn::LoadU(kWordTag, weights + v * kLanes));
      largest = hn::Max(largest, hn::Abs(hn::BitCast(kHalves, pairs)));
    }
    return !hn::AllFalse(kHalves, largest > hn::Set(kHalves, INT16_MAX / UINT8_MAX));
  }

 private:
  static HWY_INLINE WordVector pair_sums(WordVector a, WordVector b) {
    WordVector sums;
    asm("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};
using Int8DotFallback = Maddubs;
#else
using Int8DotFallback = Widening;
#endif

template <class Unit>
inline constexpr bool kSaturates = requires { Unit::may_saturate; };

HWY_INLINE uint32_t word_at(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// The rows of `p.a`, with a word for each of `Widening`'s parts.
inline Rows<const uint8_t> widen_rows(const Int8Gemm& p, int32_t* room) {
  constexpr int kParts = Widening::kParts;
  const int64_t groups = p.groups;
  for (int64_t r = 0; r < p.rows; ++r) {
    const uint8_t* row = p.a[r];
    int32_t* parts = room + r * groups * kParts;
    for (int64_t g = 0; g < groups; ++g) {
      HEADRACE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        parts[g * kParts + part] =
            static_cast<int32_t>(Widening::left(word_at(row + g * kInt8Group), part));
      }
    }
  }
  return {reinterpret_cast<const uint8_t*>(room), groups * kParts * kInt8Group};
}

/// The rows that are multiplied by one panel.
struct Int8Rows {
  Rows<const uint8_t> a;
  Rows<const uint8_t> wide;  ///< The same for `Widening`, if it takes some groups.
  Rows<int32_t> c;
};

struct Int8Panel {
  const int32_t* weights;
  int64_t groups;
  /// For a way that can saturate: the numbers of the groups on which it cannot, and of the rest.
  std::span<const int32_t> safe = {};
  std::span<const int32_t> unsafe = {};

  template <class Unit>
  HWY_INLINE void sort_groups(int32_t* room) {
    int64_t front = 0;
    for (int32_t group = 0; group < groups; ++group) {
      const bool is_safe = !Unit::may_saturate(weights + group * kPanelWidth);
      // Each is written at both ends, since a branch could not be predicted.
      room[front] = room[groups - 1 - (group - front)] = group;
      front += is_safe;
    }
    safe = {room, room + front};
    unsafe = {room + front, room + groups};
  }
};

template <int Height, int Width>
class Int8Tile {
 public:
  HWY_INLINE Int8Tile() {
    HEADRACE_UNROLL
    for (int i = 0; i < Height * Width; ++i) sums_[i / Width][i % Width] = hn::Zero(kWordTag);
  }

  /// `a` has a word for each part of each group.
  template <class Unit, class Numbers>
  HWY_INLINE void add(Rows<const uint8_t> a, const int32_t* panel, const Numbers& groups,
                      Prefetch& prefetch) {
    std::array<const uint8_t*, Height> rows;
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      rows[r] = a[r];
      asm("" : "+r"(rows[r]));  // Or the compiler adds up the strides again for each group.
    }
    for (const int64_t group : groups) {
      prefetch.advance();
      HEADRACE_UNROLL
      for (int part = 0; part < Unit::kParts; ++part) {
        WordVector weights[Width];  // NOLINT(modernize-avoid-c-arrays): as in `RegisterTile`.
        HEADRACE_UNROLL
        for (int v = 0; v < Width; ++v) {
          weights[v] =
              Unit::right(hn::LoadU(kWordTag, panel + group * kPanelWidth + v * kLanes), part);
        }
        HEADRACE_UNROLL
        for (int r = 0; r < Height; ++r) {
          const uint32_t word = word_at(rows[r] + (group * Unit::kParts + part) * kInt8Group);
          const WordVector x = hn::Set(kWordTag, static_cast<int32_t>(word));
          HEADRACE_UNROLL
          for (int v = 0; v < Width; ++v)
            sums_[r][v] = Unit::add_products(sums_[r][v], x, weights[v]);
        }
      }
    }
  }

  HWY_INLINE void store(Rows<int32_t> c) const {
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      HEADRACE_UNROLL
      for (int v = 0; v < Width; ++v) hn::StoreU(sums_[r][v], kWordTag, c[r] + v * kLanes);
    }
  }

 private:
  WordVector sums_[Height][Width];  // NOLINT(modernize-avoid-c-arrays): as in `RegisterTile`.
};

template <class Unit, int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void int8_microkernel(const Int8Rows& rows, int64_t row, int64_t end,
                                               const Int8Panel& b, Prefetch prefetch) {
  for (; row < end; row += Height) {
    Int8Tile<Height, Width> tile;
    const Rows<const uint8_t> a = rows.a.from(row, 0);
    if constexpr (kSaturates<Unit>) {
      tile.template add<Unit>(a, b.weights, b.safe, prefetch);
      tile.template add<Widening>(rows.wide.from(row, 0), b.weights, b.unsafe, prefetch);
    } else {
      tile.template add<Unit>(a, b.weights, std::views::iota(int64_t{0}, b.groups), prefetch);
    }
    tile.store(rows.c.from(row, 0));
  }
}

template <class Unit, int Width = kPanelVectors>
auto choose_int8_microkernel(int64_t height, int64_t columns)
    -> void (*)(const Int8Rows&, int64_t, int64_t, const Int8Panel&, Prefetch) {
  if constexpr (Width > 1) {
    if (columns <= Width / 2 * kLanes)
      return choose_int8_microkernel<Unit, Width / 2>(height, columns);
  }
  static constexpr std::array kByHeight{
      int8_microkernel<Unit, 1, Width>, int8_microkernel<Unit, 2, Width>,
      int8_microkernel<Unit, 3, Width>, int8_microkernel<Unit, 4, Width>,
      int8_microkernel<Unit, 5, Width>, int8_microkernel<Unit, 6, Width>};
  return kByHeight[height - 1];
}

template <class Unit>
void multiply_int8(const Int8Gemm& p) {
  if constexpr (kSaturates<Unit>) {
    // A GEMV would not repay the cost of sorting the groups.
    if (p.rows <= kTileRows) return multiply_int8<Widening>(p);
  }
  const Rows<const uint8_t> a = Unit::kParts > 1 ? widen_rows(p, p.spare) : p.a;
  Rows<const uint8_t> wide{};
  const RowTiles tiles(p.rows);
  const auto* weights = reinterpret_cast<const int32_t*>(p.b);
  for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
    Int8Panel panel{weights, p.groups};
    weights += p.groups * kPanelWidth;
    if constexpr (kSaturates<Unit>) {
      panel.sort_groups<Unit>(p.spare);
      if (!panel.unsafe.empty() && !wide.data) wide = widen_rows(p, p.spare + p.groups);
    }
    for (int64_t tile = 0; tile < tiles.count(); tile = tiles.end_of_alike(tile)) {
      choose_int8_microkernel<Unit>(tiles.height(tile), p.columns - column)(
          {a, wide, p.c.from(0, column)}, tiles.start(tile), tiles.start(tiles.end_of_alike(tile)),
          panel, Prefetch(weights, p.groups, tiles, tile));
    }
  }
  if constexpr (requires { Unit::kRaisedBy; }) {
    for (int64_t r = 0; r < p.rows; ++r) {
      const uint32_t excess =
          Unit::kRaisedBy * std::accumulate(a[r], a[r] + p.groups * kInt8Group, 0U);
      auto* sums = reinterpret_cast<uint32_t*>(p.c[r]);
      for (int64_t c = 0; c < p.columns; ++c) sums[c] -= excess;
    }
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

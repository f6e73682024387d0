// Products of uint8 by int8. A lane holds four depths of one column, and no sum ever saturates.
#pragma once

#include <cstring>
#include <numeric>

#include "cpu/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

// Each way of multiplying takes a group of four bytes in `kParts` parts.

// All four at once. In assembly, since only some processors of a target have the instruction.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
struct Dot {
  static constexpr int kParts = 1;
  static HWY_INLINE Words right(Words group, int /*part*/) { return group; }
  static HWY_INLINE Words add_products(Words sum, Words a, Words b) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
};
#elif HWY_TARGET == HWY_NEON
/// Arm's instruction takes bytes of one kind, so each weight is raised by 128.
struct Dot {
  static constexpr int kParts = 1;
  static constexpr uint32_t kRaisedBy = 128;
  static HWY_INLINE Words right(Words group, int /*part*/) {
    return group ^ hn::BitCast(kWordTag, hn::Set(hn::Repartition<uint8_t, Tag>(), kRaisedBy));
  }
  static HWY_INLINE Words add_products(Words sum, Words a, Words b) {
    asm(".arch armv8.2-a+dotprod\n udot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};
#endif

#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR
/// The even bytes and the odd ones, as int16. x86's older instruction for bytes would saturate.
struct Widening {
  static constexpr int kParts = 2;
  static constexpr hn::Repartition<int16_t, Tag> kHalves{};

  static HWY_INLINE uint32_t left(uint32_t group, int part) { return group >> 8 * part & 0xff00ff; }
  static HWY_INLINE Words right(Words group, int part) {
    const auto halves = hn::BitCast(kHalves, group);
    return hn::BitCast(kWordTag, hn::ShiftRight<8>(part == 0 ? hn::ShiftLeft<8>(halves) : halves));
  }
  static HWY_INLINE Words add_products(Words sum, Words a, Words b) {
    Words unused = sum;  // On x86, one sum takes both products.
    sum = hn::ReorderWidenMulAccumulate(kWordTag, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b),
                                        sum, unused);
    asm("" : "+v"(sum.raw));  // Left to regroup the additions, the compiler runs out of registers.
    return sum;
  }
};
#else
/// One byte at a time, as int32.
struct Widening {
  static constexpr int kParts = 4;
  static HWY_INLINE uint32_t left(uint32_t group, int part) { return group >> 8 * part & 0xff; }
  static HWY_INLINE Words right(Words group, int part) {
    return hn::ShiftRight<24>(hn::ShiftLeftSame(group, 24 - 8 * part));
  }
  static HWY_INLINE Words add_products(Words sum, Words a, Words b) { return sum + a * b; }
};
#endif

HWY_INLINE uint32_t word_at(const uint8_t* bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// `a` has a word for each part of each group.
template <class Unit, int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void multiply_byte_tile(Rows<const uint8_t> a, const int8_t* panel,
                                                 int64_t groups, Rows<int32_t> c,
                                                 Prefetch prefetch) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): as in `Tile`.
  Words sums[Height][Width], weights[Width];
  HEADRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    HEADRACE_UNROLL
    for (int v = 0; v < Width; ++v) sums[r][v] = hn::Zero(kWordTag);
  }
  const auto* b = reinterpret_cast<const int32_t*>(panel);
  for (; groups > 0; --groups, b += kPanelWidth) {
    prefetch.advance();
    HEADRACE_UNROLL
    for (int part = 0; part < Unit::kParts; ++part, a.data += sizeof(uint32_t)) {
      HEADRACE_UNROLL
      for (int v = 0; v < Width; ++v)
        weights[v] = Unit::right(hn::LoadU(kWordTag, b + v * kLanes), part);
      HEADRACE_UNROLL
      for (int r = 0; r < Height; ++r) {
        const Words x = hn::Set(kWordTag, static_cast<int32_t>(word_at(a[r])));
        HEADRACE_UNROLL
        for (int v = 0; v < Width; ++v) sums[r][v] = Unit::add_products(sums[r][v], x, weights[v]);
      }
    }
  }
  HEADRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    HEADRACE_UNROLL
    for (int v = 0; v < Width; ++v) hn::StoreU(sums[r][v], kWordTag, c[r] + v * kLanes);
  }
}

template <class Unit, int Width = kPanelVectors>
auto byte_tile_function(int64_t height, int64_t columns)
    -> void (*)(Rows<const uint8_t>, const int8_t*, int64_t, Rows<int32_t>, Prefetch) {
  if constexpr (Width > 1) {
    if (columns <= Width / 2 * kLanes) return byte_tile_function<Unit, Width / 2>(height, columns);
  }
  static constexpr std::array kByHeight{
      multiply_byte_tile<Unit, 1, Width>, multiply_byte_tile<Unit, 2, Width>,
      multiply_byte_tile<Unit, 3, Width>, multiply_byte_tile<Unit, 4, Width>,
      multiply_byte_tile<Unit, 5, Width>, multiply_byte_tile<Unit, 6, Width>};
  return kByHeight[height - 1];
}

template <class Unit>
void multiply_bytes(const ByteProduct& p) {
  Rows<const uint8_t> a = p.a;
  if constexpr (Unit::kParts > 1) {
    const int64_t groups = p.groups;
    for (int64_t r = 0; r < p.rows; ++r) {
      const uint8_t* row = a[r];
      int32_t* parts = p.spare + r * groups * Unit::kParts;
      for (int64_t g = 0; g < groups; ++g) {
        HEADRACE_UNROLL
        for (int part = 0; part < Unit::kParts; ++part) {
          parts[g * Unit::kParts + part] =
              static_cast<int32_t>(Unit::left(word_at(row + g * kByteGroup), part));
        }
      }
    }
    a = {reinterpret_cast<const uint8_t*>(p.spare), groups * Unit::kParts * kByteGroup};
  }
  const RowTiles tiles(p.rows);
  const int64_t panel_bytes = p.groups * kPanelRowBytes;
  const int8_t* b = p.b;
  for (int64_t column = 0; column < p.columns; column += kPanelWidth, b += panel_bytes) {
    for (int64_t tile = 0; tile < tiles.count(); ++tile) {
      const int64_t row = tiles.start(tile);
      byte_tile_function<Unit>(tiles.height(tile), p.columns - column)(
          a.from(row, 0), b, p.groups, p.c.from(row, column),
          Prefetch(b + panel_bytes, p.groups, tiles, tile));
    }
  }
  if constexpr (requires { Unit::kRaisedBy; }) {
    for (int64_t r = 0; r < p.rows; ++r) {
      const uint32_t excess =
          Unit::kRaisedBy * std::accumulate(a[r], a[r] + p.groups * kByteGroup, 0U);
      auto* sums = reinterpret_cast<uint32_t*>(p.c[r]);
      for (int64_t c = 0; c < p.columns; ++c) sums[c] -= excess;
    }
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

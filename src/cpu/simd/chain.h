// Runs of cheap element-wise operations, on a tile of vectors that stay in registers throughout.
#pragma once

#include <bit>
#include <cstring>

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

// Integers travel as the bits of a float.
HWY_INLINE WordVector as_words(Vector v) { return hn::BitCast(kWordTag, v); }
HWY_INLINE Vector from_words(WordVector v) { return hn::BitCast(kTag, v); }

HWY_INLINE Vector quantized(Vector x, const ChainLink::Quantization& to) {
  // Adding this rounds to an integer, which is left in the lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  const Vector raised = hn::IfThenElse(x > splat(to.lowest), x, splat(to.lowest));
  const Vector bounded = hn::Min(raised, splat(to.highest));
  return from_words(as_words(bounded + splat(kRounder)) +
                    hn::Set(kWordTag, to.shift - std::bit_cast<int32_t>(kRounder)));
}

template <class Byte>
HWY_INLINE Vector load(const Byte* bytes, int64_t lanes) {
  std::array<Byte, kLanes> some{};
  if (lanes < kLanes) std::memcpy(some.data(), bytes, lanes);
  const hn::Rebind<Byte, Tag> tag;
  return from_words(hn::PromoteTo(kWordTag, hn::LoadU(tag, lanes < kLanes ? some.data() : bytes)));
}

/// Each lane is in range.
template <class Byte>
HWY_INLINE void store(Vector v, Byte* bytes, int64_t lanes) {
#if HWY_TARGET == HWY_AVX3
  if (lanes >= kLanes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes),
                     _mm512_maskz_cvtepi32_epi8(0xffff, as_words(v).raw));
  } else {
    _mm512_mask_cvtepi32_storeu_epi8(bytes, hn::FirstN(kTag, lanes).raw, as_words(v).raw);
  }
#else
  std::array<Byte, kLanes> some{};
  const hn::Rebind<Byte, Tag> tag;
  hn::StoreU(hn::DemoteTo(tag, as_words(v)), tag, lanes < kLanes ? some.data() : bytes);
  if (lanes < kLanes) std::memcpy(bytes, some.data(), lanes);
#endif
}

/// `Height` rows of `Width` vectors. Only a lone vector may have fewer `lanes`.
template <int Height, int Width>
class ChainTile {
 public:
  static HWY_NOINLINE HWY_FLATTEN void run(const MapChain& chain, int64_t row, int64_t first,
                                           int64_t end) {
    // A long chain fills the processor's window, which then sees few loads ahead. Beside a short
    // one, the processor's own prefetching does better.
    constexpr size_t kMostLinksOfShort = 3;
    const bool prefetches = chain.links.size() > kMostLinksOfShort;
    for (int64_t column = first; column < end; column += Width * kLanes) {
      ChainTile tile(row, column, end - column, prefetches);
      tile.read(chain.source, chain.source_type);
      for (const ChainLink& link : chain.links) tile.apply(link, chain.values);
      tile.write(chain.target, chain.target_type);
    }
  }

 private:
  HWY_INLINE ChainTile(int64_t row, int64_t column, int64_t lanes, bool prefetches)
      : row_(row), column_(column), lanes_(Width == 1 ? lanes : kLanes), prefetches_(prefetches) {}

  /// Calls `visit(vector, its place in the array)`.
  template <class T, class Data, class Visit>
  HWY_INLINE void each_in(Rows<Data> array, const Visit& visit) {
    const auto rows = Rows<T>{static_cast<T*>(array.data), array.stride}.from(row_, column_);
    if (Height == 1 && Width > 1 && prefetches_) {
      constexpr int64_t kLine = 64 / sizeof(T), kAhead = 16 * kLine;
      HEADRACE_UNROLL
      for (int64_t c = 0; c < Width * kLanes; c += kLine)
        __builtin_prefetch(rows.data + c + kAhead);
    }
    tile_.for_each([&](Vector& v, int r, int64_t c) { visit(v, rows[r] + c); });
  }

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
    tile_.for_each([&](Vector& v, int, int64_t) { v = visit(v); });
  }

  HWY_INLINE void read(Rows<const void> source, DType dtype) {
    const auto read = [&](Vector& v, const auto* place) { v = load(place, lanes_); };
    switch (dtype) {
      case DType::u8: each_in<const uint8_t>(source, read); break;
      case DType::i8: each_in<const int8_t>(source, read); break;
      default: each_in<const float>(source, read);
    }
  }

  HWY_INLINE void write(Rows<void> target, DType dtype) {
    const auto write = [&](Vector& v, auto* place) { store(v, place, lanes_); };
    switch (dtype) {
      case DType::u8: each_in<uint8_t>(target, write); break;
      case DType::i8: each_in<int8_t>(target, write); break;
      default: each_in<float>(target, write);
    }
  }

  template <class Combine>
  HWY_INLINE void combine(const ChainLink& link, const Rows<const void>* values,
                          const Combine& of) {
    if (link.is_uniform) {
      const Vector same = splat(*static_cast<const float*>(values[link.operand].data));
      each([&](Vector v) { return of(v, same); });
    } else {
      each_in<const float>(values[link.operand],
                           [&](Vector& v, const float* other) { v = of(v, load(other, lanes_)); });
    }
  }

  HWY_INLINE void apply(const ChainLink& link, const Rows<const void>* values) {
    const auto with = [&](const auto& of) { combine(link, values, of); };
    switch (link.op) {
      case ChainLink::Op::add: with([](Vector a, Vector b) { return a + b; }); break;
      case ChainLink::Op::subtract: with([](Vector a, Vector b) { return a - b; }); break;
      case ChainLink::Op::multiply: with([](Vector a, Vector b) { return a * b; }); break;
      case ChainLink::Op::divide: with([](Vector a, Vector b) { return a / b; }); break;
      case ChainLink::Op::at_least: with([](Vector a, Vector b) { return at_least(a, b); }); break;
      case ChainLink::Op::at_most: with([](Vector a, Vector b) { return at_most(a, b); }); break;
      case ChainLink::Op::leak:
        with([](Vector a, Vector b) { return hn::IfThenElse(a < splat(0), a * b, a); });
        break;
      case ChainLink::Op::add_integer:
        with([](Vector a, Vector b) { return from_words(as_words(a) + as_words(b)); });
        break;
      case ChainLink::Op::subtract_integer:
        with([](Vector a, Vector b) { return from_words(as_words(a) - as_words(b)); });
        break;
      case ChainLink::Op::keep_byte:
        each([](Vector v) { return from_words(as_words(v) & hn::Set(kWordTag, 0xff)); });
        break;
      case ChainLink::Op::flip_top_bit:
        each([](Vector v) { return from_words(as_words(v) ^ hn::Set(kWordTag, 0x80)); });
        break;
      case ChainLink::Op::abs: each([](Vector v) { return hn::Abs(v); }); break;
      case ChainLink::Op::round: each([](Vector v) { return hn::Round(v); }); break;
      case ChainLink::Op::to_float:
        each([](Vector v) { return hn::ConvertTo(kTag, as_words(v)); });
        break;
      case ChainLink::Op::quantize:
        each([&](Vector v) { return quantized(v, link.quantization); });
        break;
    }
  }

  RegisterTile<Height, Width> tile_;
  int64_t row_;
  int64_t column_;
  int64_t lanes_;
  bool prefetches_;
};

// Choosing an operation costs as much as doing it on several vectors, so tiles are large.
inline void run_chain(const MapChain& chain, int64_t rows, int64_t columns) {
  constexpr int kHeight = kPanelVectors;
  const int64_t in_fours = columns - columns % (4 * kLanes);
  const int64_t in_twos = columns - columns % (2 * kLanes);
  int64_t row = 0;
  for (; row + kHeight <= rows; row += kHeight) {
    if (in_fours > 0) ChainTile<kHeight, 4>::run(chain, row, 0, in_fours);
    if (in_fours < in_twos) ChainTile<kHeight, 2>::run(chain, row, in_fours, in_twos);
    if (in_twos < columns) ChainTile<kHeight, 1>::run(chain, row, in_twos, columns);
  }
  constexpr int kWidest = 4 * kHeight;
  const int64_t in_widest = columns - columns % (kWidest * kLanes);
  for (; row < rows; ++row) {
    if (in_widest > 0) ChainTile<1, kWidest>::run(chain, row, 0, in_widest);
    if (in_widest < in_fours) ChainTile<1, 4>::run(chain, row, in_widest, in_fours);
    if (in_fours < columns) ChainTile<1, 1>::run(chain, row, in_fours, columns);
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

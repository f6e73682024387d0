// GEMV with block-quantized weights of 4 or 8 bits, and their dequantization for GEMM.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Quantized values are masked in place in their word, which spares a shift but enlarges each by a
/// power of two. Only the last is shifted, since it would take the sign bit.
template <int Bits>
struct QuantizedWord {
  static constexpr int kPerWord = 32 / Bits;
  static constexpr int32_t kMask = (1 << Bits) - 1;

  static HWY_INLINE Vector enlarged(const BlockPanels& /*b*/, WordVector words, int i) {
    if (i + 1 < kPerWord) return hn::ConvertTo(kTag, words & hn::Set(kWordTag, kMask << Bits * i));
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag>(), words);
    return hn::ConvertTo(kTag, hn::BitCast(kWordTag, hn::ShiftRight<32 - Bits>(bits)));
  }

  /// What undoes that.
  static constexpr float shrinkage(int i) {
    return i + 1 < kPerWord ? 1.0F / static_cast<float>(1 << Bits * i) : 1.0F;
  }
};

/// Values of 4 bits that pick among `BlockPanels::levels`.
struct LevelWord {
  static constexpr int kPerWord = 8;

  static HWY_INLINE Vector enlarged(const BlockPanels& b, WordVector words, int i) {
    const WordVector shifted = hn::ShiftRightSame(words, 4 * i);
    // x86's permutations read only the lowest bits of an index.
#if HWY_TARGET == HWY_AVX3
    return Vector{_mm512_maskz_permutexvar_ps(0xffff, shifted.raw, load(b.levels).raw)};
#elif HWY_TARGET == HWY_AVX2
    const __m256 low = _mm256_permutevar8x32_ps(load(b.levels).raw, shifted.raw);
    const __m256 high = _mm256_permutevar8x32_ps(load(b.levels + kLanes).raw, shifted.raw);
    return Vector{_mm256_blendv_ps(low, high, hn::BitCast(kTag, hn::ShiftLeft<28>(shifted)).raw)};
#else
    return hn::GatherIndex(kTag, b.levels, shifted & hn::Set(kWordTag, 15));
#endif
  }

  static constexpr float shrinkage(int /*i*/) { return 1; }
};

/// Calls `visit` with the way to read the words of `b`.
template <class Visit>
HWY_INLINE void with_word_of(const BlockPanels& b, const Visit& visit) {
  if (b.levels != nullptr) {
    visit(LevelWord());
  } else if (b.bits == 4) {
    visit(QuantizedWord<4>());
  } else {
    visit(QuantizedWord<8>());
  }
}

HWY_INLINE WordVector load_quantized(const uint32_t* quantized) {
  return hn::LoadU(kWordTag, reinterpret_cast<const int32_t*>(quantized));
}

HWY_INLINE Vector scales_at(const BlockPanels& b, int64_t offset) {
  if (!b.has_short_scales) return load(static_cast<const float*>(b.scales) + offset);
  const auto halves =
      hn::LoadU(hn::Rebind<uint16_t, Tag>(), static_cast<const uint16_t*>(b.scales) + offset);
  return hn::BitCast(kTag, hn::ShiftLeft<16>(hn::PromoteTo(kWordTag, halves)));
}

HWY_INLINE Vector zero_points_at(const BlockPanels& b, int64_t offset) {
  return b.zero_points == nullptr ? splat(b.zero_point) : load(b.zero_points + offset);
}

// Notes each block's sum, for the zero points, and shrinks each element as its weight is enlarged.
template <class Word>
void prepare_row_for(const BlockPanels& b, float* row) {
  constexpr int kPerWord = Word::kPerWord;
  float* sums = row + b.words * kPerWord;
  for (int64_t block = 0; block < b.words / b.words_per_block; ++block) {
    std::array<float, kPerWord> partial{};
    for (int64_t word = 0; word < b.words_per_block; ++word, row += kPerWord) {
      HEADRACE_UNROLL
      for (int i = 0; i < kPerWord; ++i) {
        partial[i] += row[i];
        row[i] *= Word::shrinkage(i);
      }
    }
    sums[block] = 0;
    for (const float part : partial) sums[block] += part;
  }
}

inline void prepare_block_row(const BlockPanels& b, float* row) {
  with_word_of(b, [&]<class Word>(Word) { prepare_row_for<Word>(b, row); });
}

template <class Word, int Height>
HWY_NOINLINE HWY_FLATTEN void block_gemv_microkernel(const BlockGemv& p, int64_t row,
                                                     int64_t column) {
  constexpr int kPerWord = Word::kPerWord;
  // Sums that a lone row keeps apart, so that enough multiplications are under way.
  constexpr int kChains = Height == 1 ? 2 : 1;
  constexpr int64_t kAhead = 2048 / sizeof(uint32_t);
  const BlockPanels& b = p.b;
  const int64_t blocks = b.words / b.words_per_block;
  const uint32_t* quantized = b.quantized + column * b.words;
  Rows<const float> x = p.a.from(row, 0);
  const Rows<const float> block_sums = x.from(0, b.words * kPerWord);
  RegisterTile<Height, kPanelVectors> total;
  total.fill(0);
  for (int64_t block = 0; block < blocks; ++block) {
    RegisterTile<Height * kChains, kPanelVectors> part;
    part.fill(0);
    for (int64_t word = 0; word < b.words_per_block; ++word) {
      HEADRACE_UNROLL
      for (int64_t i = 0; i < kPanelWidth; i += 16) __builtin_prefetch(quantized + kAhead + i);
      HEADRACE_UNROLL
      for (int i = 0; i < kPerWord; ++i) {
        part.for_each([&](Vector& sum, int r, int64_t c) {
          if (r / Height != i % kChains) return;
          sum = hn::MulAdd(splat(x[r % Height][i]),
                           Word::enlarged(b, load_quantized(quantized + c), i), sum);
        });
      }
      quantized += kPanelWidth;
      x.data += kPerWord;
    }
    const int64_t offset = column * blocks + block * kPanelWidth;
    total.for_each([&](Vector& sum, int r, int64_t c) {
      Vector products = part.sums[r][c / kLanes];
      if constexpr (kChains == 2) products += part.sums[Height + r][c / kLanes];
      products =
          hn::NegMulAdd(zero_points_at(b, offset + c), splat(block_sums[r][block]), products);
      sum = hn::MulAdd(products, scales_at(b, offset + c), sum);
    });
  }
  total.for_each([&](Vector& sum, int r, int64_t c) {
    if (column + c >= p.columns) return;
    RegisterTile<1, 1>{{{sum}}}.write(p.c, p.finish, row + r, column + c, p.columns - column - c);
  });
}

template <class Word>
void multiply_blocks_of(const BlockGemv& p) {
  for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
    int64_t row = 0;
    for (; row + 2 <= p.rows; row += 2) block_gemv_microkernel<Word, 2>(p, row, column);
    if (row < p.rows) block_gemv_microkernel<Word, 1>(p, row, column);
  }
}

inline void multiply_blocks(const BlockGemv& p) {
  with_word_of(p.b, [&]<class Word>(Word) { multiply_blocks_of<Word>(p); });
}

template <class Word>
HWY_FLATTEN void decode_blocks_of(const BlockPanels& b, int64_t panels, int64_t first,
                                  int64_t words, float* target) {
  constexpr int kPerWord = Word::kPerWord;
  const int64_t blocks = b.words / b.words_per_block;
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t word = first; word < first + words; ++word, target += kPerWord * kPanelWidth) {
      const int64_t offset = (panel * blocks + word / b.words_per_block) * kPanelWidth;
      for (int64_t c = 0; c < kPanelWidth; c += kLanes) {
        const WordVector quantized =
            load_quantized(b.quantized + (panel * b.words + word) * kPanelWidth + c);
        const Vector scale = scales_at(b, offset + c);
        const Vector zero = zero_points_at(b, offset + c);
        HEADRACE_UNROLL
        for (int i = 0; i < kPerWord; ++i) {
          const Vector steps =
              hn::MulSub(Word::enlarged(b, quantized, i), splat(Word::shrinkage(i)), zero);
          store(steps * scale, target + i * kPanelWidth + c);
        }
      }
    }
  }
}

inline void decode_blocks(const BlockPanels& b, int64_t panels, int64_t first, int64_t words,
                          float* target) {
  with_word_of(b,
               [&]<class Word>(Word) { decode_blocks_of<Word>(b, panels, first, words, target); });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

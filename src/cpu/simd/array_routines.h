// The inner loops of the kernels that move, reduce and resample arrays, for most types. Like
// `Routines`, they are compiled once for each instruction set.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <span>
#include <type_traits>

#include "cpu/simd/routines.h"

namespace headrace::cpu::simd {

/// What a long reduction of `T` is kept in, since a float32 total would drift.
template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

/// One reduction of one computed type. `totals` are of its `Total`, and are combined with `x`.
struct Folds {
  /// Reduces each row into its total.
  void (*along)(Rows<const void> x, int64_t rows, int64_t columns, void* totals);
  /// Reduces each column into its total.
  void (*across)(Rows<const void> x, int64_t rows, int64_t columns, void* totals);
  /// As `across`, and writes each row's running totals to `y`.
  void (*scan_across)(Rows<const void> x, int64_t rows, int64_t columns, void* totals,
                      Rows<void> y);
};

/// Finds the row of each column's minimum or maximum. A NaN counts as that.
using FindExtremes = void (*)(Rows<const void> x, int64_t rows, int64_t columns, bool takes_last,
                              int64_t* positions);

/// Ascends as `x` does. Zeros of both signs are equal, and NaN is the largest.
template <std::floating_point T>
auto sort_key(T x) {
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  const auto bits = std::bit_cast<Bits>(x + 0);
  const Bits flipped = bits ^ ((0 - (bits >> kSignBit)) | Bits{1} << kSignBit);
  return std::isnan(x) ? ~Bits{0} : flipped;
}

inline constexpr int64_t kLongestFewSelected = 256;

struct Tap {
  int64_t offset;
  float weight;
};

/// Rows that are each a weighted sum of runs of `source`, which is float32 or uint8.
struct Blend {
  const void* source;
  DType source_type;
  const Tap* taps;
  std::span<const int64_t> starts;  ///< Of each row's taps, and then the end of the last row's.
  int64_t columns;
  Rows<float> result;
};

/// `result[i]` combines `source[offset + i]` over the offsets.
struct FlatWindow {
  const float* source;
  std::span<const int64_t> offsets;
  /// If not null, a vector for each offset, which repeats after `step` elements.
  const float* weights;
  int64_t step;  ///< At most a vector.
  int64_t count;
  float* result;
  /// It is done for so many rows, which are this far apart.
  int64_t rows = 1;
  int64_t source_stride = 0;
  int64_t result_stride = 0;
};

/// How many sets of a `NarrowRow`'s weights are multiplied at once.
inline constexpr int kNarrowSets = 4;

/// Part of a row of a convolution's result. With few filters, each is a set of weights. With small
/// groups, set `s` takes input channel `c` to output channel `c ^ s`.
struct NarrowRow {
  const float* const* pixels;     ///< Of the input, or zeros for its padding.
  std::span<const int64_t> taps;  ///< Where in `pixels` the first window's are.
  int64_t stride;                 ///< How much further on the next window's are.
  int64_t width;
  int64_t channels;
  int64_t sets;
  const float* weights;  ///< `[vector of channels][tap][set][lane]`
  Rows<float> result;
};

/// Transforms of one length, one in each lane.
struct FourierBatch {
  std::span<const int> radices;  ///< Their product is the length.
  const void* roots;             ///< `[length][2]`: the powers of the root of unity.
  void* data;                    ///< `[length][2][lanes]`
  void* spare;                   ///< As large.
};

/// `c += a b`, or the same with squared differences for products. `b` and `c` are dense, and
/// `columns` is a whole number of vectors.
struct PlainGemm {
  int64_t rows;
  int64_t columns;
  int64_t k_size;
  Rows<const void> a;
  const void* b;
  void* c;
};
using PlainMultiply = void (*)(const PlainGemm& gemm);

/// One head of `ir::LinearAttention`, all dense.
struct LinearRecurrence {
  int64_t tokens;
  int64_t group;
  int64_t key_size;
  int64_t width;
  const float* queries;
  const float* keys;
  const float* decays;
  const float* values;
  const float* rates;  ///< Or null.
  float* results;
  float* state;
  bool keeps_states;  ///< Of each token, after `state`.
};

struct ArrayRoutines {
  int64_t vector_bytes;

  /// For operands of a computed type; null where the portable loop is as good.
  MapFunction (*find_map)(ir::MapOp op, DType dtype);
  MapFunction (*find_cast)(DType from, DType to);
  MapFunction swish;  ///< `x * sigmoid(x)` of float32.
  /// `target[i] = first + i * step`.
  void (*count_from)(int64_t first, int64_t step, int64_t* target, int64_t count);

  Folds (*find_folds)(ir::ReduceOp op, DType dtype);
  FindExtremes (*find_extremes)(ir::ReduceOp op, DType dtype);
  /// Where the first or last element is that equals `value` or is NaN. There is one.
  int64_t (*find_float)(const float* x, int64_t count, float value, bool takes_last);
  /// Where the first few of at most `kLongestFewSelected` elements in sorted order are.
  void (*select_few)(const float* x, int64_t count, bool descending, std::span<int64_t> positions);
  /// Normalizes each column, in place.
  void (*normalize_across)(const ir::Normalize& norm, Rows<float> x, int64_t rows, int64_t columns);
  /// Normalizes one row, in place. `spare` is as long.
  void (*normalize_float64)(const ir::Normalize& norm, double* x, double* spare, int64_t count);

  /// `target[r][c] = source[c][r]`, for elements of any size.
  void (*transpose)(size_t element_bytes, Rows<const void> source, Rows<void> target, int64_t rows,
                    int64_t columns);
  /// `target[i] = source[i * step]`.
  void (*subsample)(size_t element_bytes, const void* source, int64_t step, void* target,
                    int64_t count);

  void (*blend)(const Blend& blend);
  /// As `blend` of float32, with the maximum of `lowest` and the terms in place of their sum.
  void (*largest_term)(const Blend& blend, float lowest);
  void (*convolve_to_few)(const NarrowRow& row);
  void (*convolve_groups)(const NarrowRow& row);
  void (*flat_sum)(const FlatWindow& window);
  void (*flat_maximum)(const FlatWindow& window);

  /// Of float32 or float64. Returns `data` or `spare`, whichever holds the results.
  const void* (*fourier)(DType dtype, const FourierBatch& batch);
  PlainMultiply (*find_multiply)(DType dtype);
  PlainMultiply (*find_squared_distances)(DType dtype);
  /// For the state's columns from `first` up to `end`.
  void (*recur_linearly)(const LinearRecurrence& recurrence, int64_t first, int64_t end);
  /// `y -= factor * x`.
  void (*subtract_multiple)(double factor, const double* x, double* y, int64_t count);
};

/// Those for the instruction set of `routines()`.
const ArrayRoutines& array_routines();

}  // namespace headrace::cpu::simd

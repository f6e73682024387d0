// The inner loops, mostly on float32. They are compiled once for each instruction set, and know
// nothing of Programs or threads. Strides count elements, and no pointer needs alignment.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "ir/primitive.h"

namespace headrace::cpu::simd {

/// The most rows that a GEMM microkernel computes at once.
inline constexpr int64_t kTileRows = 6;

/// Rows that are dense.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
  operator Rows<const T>() const { return {data, stride}; }  // NOLINT(google-explicit-constructor)
};

/// What is done to sums while they are still in registers: additions, then a clamp.
struct Finish {
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  /// Such as earlier partial sums, a bias, whose stride is 0, and a residual.
  std::array<Rows<const float>, 3> addends{};
  int addend_count = 0;
  bool clamps = false;
  float lowest = -kUnbounded;
  float highest = kUnbounded;

  void add(Rows<const float> addend) { addends[addend_count++] = addend; }
  void add_first(Rows<const float> addend) {
    addends = {addend, addends[0], addends[1]};
    ++addend_count;
  }
};

/// The left matrix of a GEMM, with any strides.
struct Left {
  const float* data;
  int64_t row_stride;
  int64_t k_stride = 1;
};

/// The right matrix of a GEMM, as panels of `Routines::panel_width` columns. Each row of the last
/// panel is readable up to a whole vector.
struct Panels {
  const float* data;
  int64_t k_stride;
  int64_t panel_stride;
};

/// `c = finish(a b)`.
struct Gemm {
  int64_t rows;
  int64_t columns;
  int64_t k_size;
  Left a;
  Panels b;
  Rows<float> c;
  Finish finish = {};
  /// If set, `b` is not in cache, and this is the panel that will be needed after its last.
  const float* upcoming = nullptr;
};

/// An int8 dot product, such as `vpdpbusd`, takes this many elements of K at once.
inline constexpr int64_t kInt8Group = 4;

/// `c = a b`, exactly.
struct Int8Gemm {
  int64_t rows;
  int64_t columns;
  int64_t groups;  ///< Of `kInt8Group` along K.
  Rows<const uint8_t> a;
  const int8_t* b;  ///< `[panel][group][Routines::panel_width][kInt8Group]`
  Rows<int32_t> c;  ///< With room for whole panels.
  int32_t* spare;   ///< Room for `rows * groups * kInt8Group`.
};

/// A `BlockMatMul`'s constants, from some panel on. A word holds `32 / bits` weights of a column.
struct BlockPanels {
  int bits;
  int64_t words;  ///< Of each column.
  int64_t words_per_block;
  const uint32_t* quantized;  ///< `[panel][word][Routines::panel_width]`
  /// `[panel][block][Routines::panel_width]`, as float32, or as bfloat16 if `has_short_scales`.
  const void* scales;
  bool has_short_scales;
  const float* zero_points;  ///< Likewise, as float32; or null, and all are `zero_point`.
  float zero_point;
  const float* levels;  ///< As in `ir::BlockMatMul`, or null.
};

/// `c = finish(a b)` as a GEMV, straight from the quantized values.
struct BlockGemv {
  int64_t rows;
  int64_t columns;
  Rows<const float> a;  ///< Each row as `Routines::prepare_block_row` leaves it.
  BlockPanels b;
  Rows<float> c;
  Finish finish;
};

/// A run of a row's elements that were rounded to int8 with one scale.
struct RoundedRun {
  float scale;
  float sum;  ///< Of the integers.
};

/// Runs have this many elements, or half as many where blocks of weights require it.
inline constexpr int64_t kLongestRun = 32;

/// `c = finish(a b)` by int8 dot products, with rows as `RoundedBlockRoutines::round` leaves them.
struct RoundedBlockGemm {
  int64_t rows;
  int64_t columns;
  int64_t run;
  Rows<const int8_t> a;
  Rows<const RoundedRun> runs;
  BlockPanels b;
  Rows<float> c;
  Finish finish;
};

/// For block-quantized weights of one width. Null where floats are multiplied as fast.
struct RoundedBlockRoutines {
  /// Takes `count` runs of `run` elements. Returns false if an element is not finite.
  bool (*round)(const float* row, int64_t count, int64_t run, int8_t* values, RoundedRun* runs);
  void (*multiply)(const RoundedBlockGemm& gemm);
};

/// One row of a depthwise convolution's or a pool's result, in NHWC.
struct WindowRow {
  /// A row of the input that the window covers, and the weights `[size, channels]` that meet it.
  struct Line {
    const float* pixels;
    const float* weights;
  };

  const Line* lines;
  int64_t line_count;
  int64_t channels;
  int64_t weight_stride;  ///< From one tap to the next.
  int64_t pixel_stride;   ///< Of the input.
  int64_t input_width;
  int64_t output_width;
  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  Rows<float> result;
  Finish finish;
};

/// The part of a tile of results that lies within the image. Pixels are rows of a matrix.
struct WinogradTile {
  int64_t first_pixel;
  int64_t image_width;
  int64_t height;
  int64_t width;
};

/// One result of a tile.
struct WinogradResult {
  uint8_t y;
  uint8_t x;
  int32_t channel;
};

/// A result nearer to zero than `scale * noise[channel]` is in doubt.
struct WinogradDoubts {
  const float* noise;
  float scale;
  WinogradResult* list;  ///< With room for all of a tile's results.
};

/// Winograd's transforms for a 3x3 window and square tiles of results. A tile of edge `e` is
/// computed from `(e + 2)^2` pixels through as many points. Points are the rows of `points`.
struct WinogradTransforms {
  /// The pixels come in row-major order. Returns their energy, as `Routines::pixel_energies` would.
  float (*input)(const float* const* pixels, int64_t channels, const float* gains,
                 Rows<float> points);
  /// Returns how many results it has listed as in doubt.
  int64_t (*output)(Rows<const float> points, int64_t channels, const WinogradTile& tile,
                    Rows<float> result, const Finish& finish, const WinogradDoubts& doubts);
};

/// The same for uint8 by int8, exactly. Null where int8 is multiplied faster than int16.
struct Int8WinogradRoutines {
  /// For at least `2 * Routines::lanes` channels.
  void (*input)(const uint8_t* const* pixels, int64_t channels, Rows<int16_t> points);
  /// A group is two int16, on both sides.
  void (*multiply)(const Int8Gemm& gemm);
  /// Reads and writes whole vectors.
  void (*output)(Rows<const int32_t> points, int64_t channels, const WinogradTile& tile,
                 Rows<int32_t> result);
  int64_t largest_result;  ///< Any that is further from zero comes out wrong.
};

/// The finite, positive points that Winograd's transforms interpolate at, beside their negatives,
/// zero and infinity. For tiles of 4, these lose a quarter as much as the customary 1 and 2.
inline constexpr std::array kWinogradPointsOf2{1.0F};
inline constexpr std::array kWinogradPointsOf4{0.625F, 1.5F};

/// Attention's bias or fill, for a `ScorePanel`. At most one form is not null.
struct ScoreTerm {
  const float* by_key = nullptr;
  const float* by_score = nullptr;  ///< Laid out as the scores are.
};

/// Scores of `keys` rows by one panel of queries, to be turned into attention weights in place.
struct ScorePanel {
  float* scores;
  int64_t keys;
  int64_t queries;
  float scale;
  float softcap;  ///< 0 for none.
  float sink;     ///< Minus infinity for none.
  ScoreTerm bias;
  ScoreTerm fill;
  int64_t first_visible;  ///< Query `i` sees no key before `first_visible + i`.
  int64_t visible;        ///< Query `i` sees the keys below `visible + i`.
  float causal_fill;      ///< Replaces the others' scores, unless it is added to them.
  bool adds_causal_fill;
  float* totals;  ///< Of each query's weights, which are not divided by it. Has room for a panel.
};

/// `scores[q][k] = scale * (queries[q] . keys[k])`, for a few queries and keys that are not in
/// cache. Each row of scores has room for whole vectors.
struct KeyScores {
  Rows<const float> queries;
  int64_t query_count;
  Rows<const float> keys;
  int64_t key_count;
  int64_t head_size;  ///< In whole vectors.
  float scale;
  Rows<float> scores;
};

/// What merges the softmax of some scores with that of others. Unless `total` is positive, the
/// weights are zeros: it is 0 if all scores are minus infinity, and NaN if the softmax is
/// undefined.
struct SoftmaxPart {
  float maximum;
  float total;  ///< Of `exp(score - maximum)`.
};

/// `count` results of an element-wise operation. A result may take the place of its argument.
using MapFunction = void (*)(const void* const* arguments, void* result, int64_t count);

/// One operation on the running value of a `MapChain`, which is float32 or int32.
struct ChainLink {
  enum class Op : uint8_t {
    add,
    subtract,
    multiply,
    divide,
    at_least,  ///< Its operand is not NaN, nor is that of the next.
    at_most,
    leak,  ///< Multiplies only what is negative.
    add_integer,
    subtract_integer,
    keep_byte,
    flip_top_bit,  ///< Of a uint8.
    abs,
    round,
    to_float,
    quantize,
  };

  /// `quantize` clamps, which takes NaN to `lowest`; rounds to an integer; and adds `shift`.
  struct Quantization {
    float lowest;
    float highest;
    int32_t shift;
  };

  Op op;
  int operand = 0;          ///< Which of the chain's `values`, if it takes one.
  bool is_uniform = false;  ///< Only the operand's first element is read.
  Quantization quantization = {};
};

/// Element-wise operations that each take the result of the one before. int8 and uint8 become int32
/// as they are read, and must be in range to be written.
struct MapChain {
  Rows<const void> source;
  DType source_type;
  std::span<const ChainLink> links;
  const Rows<const void>* values;
  Rows<void> target;
  DType target_type;
};

struct Routines {
  const char* name;
  int64_t lanes;
  int64_t panel_width;

  void (*multiply)(const Gemm& gemm);
  /// For a `b` that stays in cache, and many rows that may not be.
  void (*multiply_by_rows)(const Gemm& gemm);
  /// Each float of `a` and `b` holds two bfloat16 along K. Null unless that is faster than
  /// widening.
  void (*multiply_bfloat16)(const Gemm& gemm);
  void (*multiply_int8)(const Int8Gemm& gemm);

  /// `row` has an element for each weight of a column, and then room for one for each block.
  void (*prepare_block_row)(const BlockPanels& b, float* row);
  void (*multiply_blocks)(const BlockGemv& gemm);
  /// Writes the weights of `words` words from `first` on as dense panels.
  void (*decode_blocks)(const BlockPanels& b, int64_t panels, int64_t first, int64_t words,
                        float* target);
  RoundedBlockRoutines rounded_by_4_bits;
  RoundedBlockRoutines rounded_by_8_bits;

  void (*depthwise)(const WindowRow& row);
  void (*pool_sum)(const WindowRow& row);
  void (*pool_maximum)(const WindowRow& row);
  /// For each pixel, the sum over its channels of the square times the channel's gain. Their
  /// number is a multiple of 4.
  void (*pixel_energies)(std::span<const float* const> pixels, int64_t channels, const float* gains,
                         float* energies);
  WinogradTransforms winograd_of_2;
  WinogradTransforms winograd_of_4;
  Int8WinogradRoutines int8_winograd_of_2;
  Int8WinogradRoutines int8_winograd_of_4;

  /// For float32 operands; null for an operation that has no vector form.
  MapFunction (*find_map)(ir::MapOp op);
  /// The same for casts.
  MapFunction (*find_cast)(DType from, DType to);
  void (*run_chain)(const MapChain& chain, int64_t rows, int64_t columns);

  void (*normalize)(const ir::Normalize& norm, const float* x, float* y, int64_t count);
  /// `y[r] = scale * (x[r] . vector)`.
  void (*dot_rows)(Rows<const float> x, int64_t rows, const float* vector, int64_t count,
                   float scale, float* y);
  void (*attention_weights)(const ScorePanel& panel);
  void (*score_keys)(const KeyScores& scores);
  /// Turns scores into their softmax, in place.
  SoftmaxPart (*partial_softmax)(float* scores, int64_t count);
  /// NaN if any element is.
  float (*largest_magnitude)(Rows<const float> x, int64_t rows, int64_t columns);
  void (*divide_rows)(Rows<float> x, int64_t rows, int64_t columns, const float* divisors);

  void (*widen)(DType half, const void* source, float* target, int64_t count);
  void (*narrow)(DType half, const float* source, void* target, int64_t count);
  void (*copy)(Rows<const float> source, Rows<float> target, int64_t rows, int64_t columns);
  /// Writes whole panels that will not be read soon. `target` is aligned to a vector.
  void (*pack_far)(Rows<const float> source, int64_t k_size, int64_t panels, float* target);
  /// `target[r][c] = source[c][r]`. Keeps every bit, so it serves any type of four bytes.
  void (*transpose)(Rows<const float> source, Rows<float> target, int64_t rows, int64_t columns);
};

/// Those of the widest instruction set that this CPU has, and that HEADRACE_CPU_ISA allows.
const Routines& routines();

}  // namespace headrace::cpu::simd

#include "cpu/matmul/block_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/memory.h"
#include "cpu/matmul/gemm.h"
#include "ir/reference.h"
#include "ir/simplify.h"

namespace headrace::cpu {
namespace {

/// With more rows, it pays to dequantize a block of weights at a time.
constexpr int64_t kMostGemvRows = 4;
/// Such a block must stay in cache, and is decoded again for each task's rows.
constexpr int64_t kMostDecodedK = 256;
constexpr int64_t kMostDequantizingRows = 288;
constexpr int64_t kMostRoundedRows = 96;
/// Blocks of K start on a cache line of floats, and so on a word of weights.
constexpr int64_t kBlockAlignment = 16;

/// Dense `[matrices, columns, words]` of four bytes each, and the same as panels.
struct WordPanels {
  int64_t matrices;
  int64_t columns;
  int64_t words;

  int64_t size() const { return matrices * packed_size(words, columns); }

  /// Calls `visit(offset among the columns, offset of their panel, their number)`.
  template <class Visit>
  void for_each_panel(const Visit& visit) const {
    const int64_t width = simd::routines().panel_width;
    int64_t panel = 0;
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      for (int64_t column = 0; column < columns; column += width, panel += width * words)
        visit((matrix * columns + column) * words, panel, std::min(width, columns - column));
    }
  }

  void pack(const float* lines, float* panels) const {
    const int64_t width = simd::routines().panel_width;
    for_each_panel([&](int64_t line, int64_t panel, int64_t count) {
      if (count < width) std::fill_n(panels + panel, width * words, 0.0F);
      simd::routines().transpose({lines + line, words}, {panels + panel, width}, words, count);
    });
  }

  void unpack(const float* panels, float* lines) const {
    const int64_t width = simd::routines().panel_width;
    for_each_panel([&](int64_t line, int64_t panel, int64_t count) {
      simd::routines().transpose({panels + panel, width}, {lines + line, words}, count, words);
    });
  }
};

void swap_nibbles(const Tensor& bytes) {
  for (uint8_t& byte : bytes.elements<uint8_t>()) byte = std::rotl(byte, 4);
}

float* words_of(const Tensor& x) { return static_cast<float*>(x.data()); }

WordPanels panels_for(const ir::Value& lines, int64_t per_word) {
  return {lines.rank() == 2 ? 1 : lines.dim(0).sample(), lines.dim(-2).sample(),
          lines.dim(-1).sample() / per_word};
}

/// Lowest bits first.
Tensor quantized_panels(const ir::Value& lines, bool is_high_first, plan::WeightStore& store) {
  constexpr int64_t kWordBytes = sizeof(uint32_t);
  const WordPanels form = panels_for(lines, kWordBytes);
  const auto pack = [&](const Tensor& bytes) {
    Tensor panels = store.allocate(DType::u8, {form.size() * kWordBytes});
    form.pack(words_of(bytes), words_of(panels));
    if (is_high_first) swap_nibbles(panels);
    return panels;
  };
  const auto unpack = [=](const Tensor& panels) {
    Tensor bytes(DType::u8, {form.matrices * form.columns * form.words * kWordBytes});
    form.unpack(words_of(panels), words_of(bytes));
    if (is_high_first) swap_nibbles(bytes);
    return bytes;
  };
  return store.get(lines, is_high_first ? "swapped word panels" : "word panels", pack, unpack);
}

Tensor as_float32(const Tensor& x) {
  if (x.dtype() == DType::f32) return x;
  Tensor wide(DType::f32, x.shape());
  simd::routines().widen(x.dtype(), x.data(), words_of(wide), x.element_count());
  return wide;
}

void store_floats(const Tensor& wide, const Tensor& target) {
  store_block(as_matrix(wide.data(), DType::f32, 0), target.dtype(), target.data(), 0, 1,
              wide.element_count());
}

/// As float32; or if `may_shorten`, as bfloat16 where that is exact. It is for the scales of most
/// models, whose weights were bfloat16, and spares a token a tenth of what it reads.
Tensor float_panels(const ir::Value& lines, bool may_shorten, plan::WeightStore& store) {
  const WordPanels form = panels_for(lines, 1);
  const auto pack = [&](const Tensor& elements) {
    const Tensor wide(DType::f32, {form.size()});
    form.pack(words_of(as_float32(elements)), words_of(wide));
    const auto fits = [](float x) {
      return std::bit_cast<uint32_t>(x) << 16 == 0 && !std::isnan(x);
    };
    const bool is_short = may_shorten && std::ranges::all_of(wide.elements<float>(), fits);
    Tensor panels = store.allocate(is_short ? DType::bf16 : DType::f32, wide.shape());
    store_floats(wide, panels);
    return panels;
  };
  const auto unpack = [form, dtype = lines.dtype()](const Tensor& panels) {
    const Tensor wide(DType::f32, {form.matrices * form.columns * form.words});
    form.unpack(words_of(as_float32(panels)), words_of(wide));
    Tensor elements(dtype, wide.shape());
    store_floats(wide, elements);
    return elements;
  };
  return store.get(lines, may_shorten ? "scale panels" : "float panels", pack, unpack);
}

/// A GEMV takes the zero points' share off its sums afterwards. There an infinity would cancel to
/// NaN, and a huge element would swamp the others even where its weight is zero.
bool has_outlier(std::span<const float> row) {
  constexpr float kLargestElement = 0x1p100F;
  constexpr float kFarSmaller = 0x1p-16F;
  // The bits of magnitudes order as the numbers do, with NaN last, and their loop vectorises.
  int32_t largest_bits = 0;
  for (const float x : row)
    largest_bits = std::max(largest_bits, std::bit_cast<int32_t>(std::abs(x)));
  if (largest_bits > std::bit_cast<int32_t>(kLargestElement)) return true;
  const float faint = kFarSmaller * std::bit_cast<float>(largest_bits);
  int majority = 0;  // Of the faint elements among those that are not zero.
  for (const float x : row) majority += (x != 0 ? 1 : 0) - (std::abs(x) > faint ? 2 : 0);
  return majority >= 0 && largest_bits != 0;
}

}  // namespace

BlockQuantizedWeights::BlockQuantizedWeights(const ir::BlockMatMul& format,
                                             std::span<const ir::Value> constants,
                                             plan::WeightStore& store)
    : format_(format),
      padded_columns_(packed_size(1, constants[1].dim(-2).sample())),
      blocks_(constants[1].dim(-1).sample()),
      zero_point_(uniform_number(constants[2])),
      quantized_(quantized_panels(constants[0], format.is_high_first, store)),
      scales_(float_panels(constants[1], true, store)) {
  if (!zero_point_) zero_points_ = float_panels(constants[2], false, store);
}

int64_t BlockQuantizedWeights::run() const {
  return format_.block % simd::kLongestRun == 0 ? simd::kLongestRun : simd::kLongestRun / 2;
}

const simd::RoundedBlockRoutines* BlockQuantizedWeights::rounding() const {
  if (!format_.may_round_input || !format_.levels.empty() || format_.block % run() != 0)
    return nullptr;
  const simd::Routines& all = simd::routines();
  const auto& routines = format_.bits == 4 ? all.rounded_by_4_bits : all.rounded_by_8_bits;
  return routines.multiply != nullptr ? &routines : nullptr;
}

simd::BlockPanels BlockQuantizedWeights::from(int64_t column, int64_t matrix) const {
  const int64_t per_word = 32 / format_.bits;
  const int64_t words = padded_k() / per_word;
  const int64_t line = matrix * padded_columns_ + column;
  return {.bits = format_.bits,
          .words = words,
          .words_per_block = format_.block / per_word,
          .quantized = static_cast<const uint32_t*>(quantized_.data()) + line * words,
          .scales = as_matrix(scales_.data(), scales_.dtype(), blocks_).from(line, 0).data,
          .has_short_scales = scales_.dtype() == DType::bf16,
          .zero_points = zero_points_ ? words_of(*zero_points_) + line * blocks_ : nullptr,
          .zero_point = static_cast<float>(zero_point_.value_or(0)),
          .levels = format_.levels.empty() ? nullptr : format_.levels.data()};
}

int64_t BlockQuantizedWeights::most_rows_of_task() const {
  return rounding() != nullptr ? kMostRoundedRows : kMostDequantizingRows;
}

int64_t BlockQuantizedWeights::cost_for(int64_t rows) const {
  constexpr int64_t kGemvWeightCost = 2;  // Of fetching and converting a weight.
  return padded_k() * (rows <= kMostGemvRows ? kGemvWeightCost : 1);
}

BlockMultiplier::BlockMultiplier(const BlockQuantizedWeights& weights, const Matrix& x,
                                 int64_t rows, int64_t k_size, Workspace& workspace)
    : weights_(weights), x_(x), rows_(rows), k_size_(k_size), workspace_(workspace) {
  if (weights.rounding() != nullptr) {
    round_rows();
    method_ = Method::rounding;
  } else if (rows <= kMostGemvRows && prepare_gemv_rows()) {
    method_ = Method::gemv;
  }
}

void BlockMultiplier::round_rows() {
  const int64_t padded_k = weights_.padded_k();
  const int64_t run = weights_.run();
  const int64_t runs = padded_k / run;
  // A row's runs follow its values, which also keeps the rows in different cache sets.
  const int64_t stride = padded_k / int64_t{sizeof(simd::RoundedRun)} + runs;
  auto* room = workspace_.left.get<simd::RoundedRun>(rows_ * stride);
  rounded_ = {reinterpret_cast<int8_t*>(room), stride * int64_t{sizeof(simd::RoundedRun)}};
  runs_ = {room + stride - runs, stride};
  const bool is_plain = x_.dtype == DType::f32 && x_.column_stride == 1 && k_size_ == padded_k;
  float* copy = workspace_.right.get(padded_k);
  std::fill(copy + k_size_, copy + padded_k, 0.0F);
  for (int64_t r = 0; r < rows_; ++r) {
    if (!is_plain) load_block(x_.from(r, 0), copy, 0, 1, k_size_);
    const float* row = is_plain ? x_.from(r, 0).floats() : copy;
    if (weights_.rounding()->round(row, runs, run, rounded_[r], runs_[r])) continue;
    if (unrounded_.empty() || unrounded_.back().second != r) unrounded_.emplace_back(r, r);
    ++unrounded_.back().second;
  }
}

bool BlockMultiplier::prepare_gemv_rows() {
  const int64_t stride = weights_.padded_k() + weights_.blocks();
  prepared_ = {workspace_.left.get(rows_ * stride), stride};
  std::fill_n(prepared_.data, rows_ * stride, 0.0F);
  load_block(x_, prepared_.data, stride, rows_, k_size_);
  for (int64_t r = 0; r < rows_; ++r) {
    if (has_outlier({prepared_[r], prepared_[r] + k_size_})) return false;
    simd::routines().prepare_block_row(weights_.from(0), prepared_[r]);
  }
  return true;
}

void BlockMultiplier::multiply(const simd::BlockPanels& b, int64_t columns, Rows<float> c,
                               const simd::Finish& finish) const {
  if (method_ == Method::gemv) {
    simd::routines().multiply_blocks({rows_, columns, prepared_, b, c, finish});
  } else if (method_ == Method::dequantizing) {
    multiply_dequantized(0, rows_, b, columns, c, finish);
  } else {
    weights_.rounding()->multiply({rows_, columns, weights_.run(), rounded_, runs_, b, c, finish});
    for (const auto& [first, end] : unrounded_)
      multiply_dequantized(first, end, b, columns, c, finish);
  }
}

void BlockMultiplier::multiply_dequantized(int64_t first, int64_t end, const simd::BlockPanels& b,
                                           int64_t columns, Rows<float> c,
                                           simd::Finish finish) const {
  const simd::Routines& routines = simd::routines();
  const int64_t width = routines.panel_width;
  const int64_t per_word = 32 / b.bits;
  const int64_t rows = end - first;
  const Rows<float> sums = c.from(first, 0);
  for (int i = 0; i < finish.addend_count; ++i)
    finish.addends[i] = finish.addends[i].from(first, 0);
  const Split k_blocks = Split::at_most(kMostDecodedK, k_size_, kBlockAlignment);
  for (int64_t part = 0; part < k_blocks.parts; ++part) {
    const int64_t k = k_blocks.start(part);
    const int64_t k_size = k_blocks.length(part);
    const int64_t words = ceil_div(k_size, per_word);
    const int64_t decoded = packed_size(words * per_word, columns);
    float* panels = workspace_.right.get(decoded + rows * (k_size + kRowPadding));
    routines.decode_blocks(b, ceil_div(columns, width), k / per_word, words, panels);
    simd::Left a{x_.from(first, k).floats(), x_.row_stride};
    if (x_.dtype != DType::f32 || x_.column_stride != 1) {
      a = {panels + decoded, k_size + kRowPadding};
      load_block(x_.from(first, k), panels + decoded, a.row_stride, rows, k_size);
    }
    simd::Gemm gemm{rows, columns, k_size, a, {panels, width, width * words * per_word}, sums};
    if (part + 1 == k_blocks.parts) gemm.finish = finish;
    if (part > 0) gemm.finish.add_first(sums);
    routines.multiply(gemm);
  }
}

}  // namespace headrace::cpu

// Matmuls and convolutions with constant weights, on Hopper's TMA and wgmma.
#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/batched_map.h"
#include "cuda/codegen/block_quantized.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/hopper_kernel.h"
#include "cuda/codegen/weight_fragments.h"
#include "cuda/codegen/window_source.h"
#include "ir/build.h"
#include "ir/quantized.h"

namespace headrace::cuda {
namespace {

// The limits of TMA's fields.
constexpr int kIm2colMostStride = 8;
constexpr int kIm2colMostOffset = 127;
constexpr int kIm2colMostOffsetInVolumes = 15;

int64_t element_bytes(const ir::Step& step) {
  return static_cast<int64_t>(size_of(step.operands[0].dtype()));
}

/// `[N][K]`, with each tap padded to whole steps and the columns in feeding order.
ir::Value weights_for_tma(const ir::Step& step) {
  const ir::Value& given = step.operands[1].value;

  ir::Value lines = step.core.is<ir::Conv>() ? given : permute(given, {1, 0});
  lines = padded_to_multiple(lines, lines.rank() - 1, kStepBytes / element_bytes(step));
  return in_feeding_order(merge_axes(lines, 1, lines.rank()));
}

/// Block-quantized weights are dequantized into the workspace before each matmul.
TensorMapSpec weight_map(const ir::Step& step) {
  const DType dtype = step.operands[0].dtype();
  if (!step.core.is<ir::BlockMatMul>()) {
    const ir::Value lines = weights_for_tma(step);
    return {{.kind = MemoryRef::Kind::constant, .constant = lines},
            dtype,
            {lines.dim(1), lines.dim(0)},
            {lines.dim(1) * element_bytes(step)}};
  }
  const int64_t size_k = step.core.input(0).dim(1).sample();
  const int64_t lines = round_up(step.core.dim(1).sample(), feeding_span(dtype));
  return {{.kind = MemoryRef::Kind::workspace},
          dtype,
          {size_k, lines},
          {round_up(size_k * element_bytes(step), kStepBytes)}};
}

bool is_worth_dequantizing(const ir::Step& step) {
  constexpr int64_t kMostWorkspaceBytes = int64_t{256} << 20;
  const TensorMapSpec map = weight_map(step);
  return step.core.input(0).dim(1).is_constant() &&
         provably_at_most(map.shape[1] * map.byte_strides[0], kMostWorkspaceBytes);
}

TensorMapSpec matrix_map(const ir::Step& step) {
  const ir::Operand& a = step.operands[0];
  const auto& [shape, strides, offset] = a.layout;
  const Dim row_stride = shape[0].is(1) ? shape[1] : strides[0];
  return {memory_of(a), a.dtype(), {shape[1], shape[0]}, {row_stride * element_bytes(step)}};
}

/// A one-dimensional image is given a height of 1.
TensorMapSpec im2col_map(const ir::Step& step) {
  const ir::Operand& image = step.operands[0];
  const ir::Window& window = window_of(step);
  TensorMapSpec map{memory_of(image), image.dtype(), {step.operands[1].layout.shape.back()}, {}};
  for (int axis = static_cast<int>(window.size.size()) - 1; axis >= 0 || map.shape.size() < 3;
       --axis) {
    const bool exists = axis >= 0;
    const Dim size = exists ? image.layout.shape[1 + axis] : 1;
    const Dim windows = exists ? step.core.dim(1 + axis) : 1;
    const int64_t stride = exists ? window.strides[axis] : 1;
    const Dim first_start = exists ? -window.pads[axis] : 0;
    const Dim last_start = first_start + (windows - 1) * stride;
    map.shape.push_back(size);
    map.window_strides.push_back(stride);
    map.first_window.push_back(first_start);
    map.last_window.push_back(last_start - (size - 1));
  }
  map.shape.push_back(image.layout.shape[0]);
  Dim byte_stride = pixel_stride(step) * element_bytes(step);
  for (const Dim& size : std::span(map.shape).subspan(1)) {
    map.byte_strides.push_back(byte_stride);
    byte_stride = byte_stride * size;
  }
  return map;
}

bool suits_tma(const ir::Step& step) {
  const ir::Layout& layout = step.operands[0].layout;
  const int chunk = chunk_elements(step.operands[0].dtype());
  const auto* conv = step.core.as<ir::Conv>();
  if (conv == nullptr) {
    return step.core.rank() == 2 && is_vectorisable(layout, chunk) &&
           (layout.shape[0].is(1) || provably_at_most(layout.shape[1], layout.strides[0]));
  }
  if (conv->groups != 1) return false;
  const int64_t channels = step.operands[1].layout.shape.back().sample();
  const bool is_aligned = channels % chunk == 0 && has_aligned_pixels(step);
  // A tap takes a whole step, which few channels would mostly waste.
  const bool fills_half_a_step = channels * element_bytes(step) >= kStepBytes / 2;
  if (!is_aligned || !fills_half_a_step) return false;

  const int most_offset =
      conv->window.size.size() == 3 ? kIm2colMostOffsetInVolumes : kIm2colMostOffset;
  const auto is_small = [&](const Dim& dim) {
    return provably_at_most(-most_offset, dim) && provably_at_most(dim, most_offset);
  };
  for (size_t axis = 0; axis < conv->window.size.size(); ++axis) {
    const int64_t reach = (conv->window.size[axis] - 1) * conv->window.dilations[axis];
    if (conv->window.strides[axis] > kIm2colMostStride || reach > most_offset) return false;
  }
  const TensorMapSpec map = im2col_map(step);
  return std::ranges::all_of(map.first_window, is_small) &&
         std::ranges::all_of(map.last_window, is_small);
}

class HopperMatMulGenerator final : public Generator {
 public:
  HopperMatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        mma_(mma_matmul_generator(step, options)),
        multiprocessors_(options.architecture.multiprocessors),
        weights_(weight_map(step)),
        columns_(step.core.dim(-1).sample()),
        steps_(weights_.byte_strides[0].sample() / kStepBytes),
        epilogue_additions_(additions_in(step.epilogue)) {}

  Variant default_variant() const override { return hopper_tiles().front(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    if (!is_addressable(planned)) return mma_->default_variant();
    const MatMulSize size{.rows = count_elements(planned.core_shape) / columns_,
                          .columns = columns_,
                          .steps = steps_,
                          .epilogue_additions = epilogue_additions_};
    if (has_few_rows(planned) && steps_ >= kFewestStepsForFewRows)
      return choose_few_rows_tile(size, multiprocessors_);
    return fastest_tile(size, multiprocessors_,
                        [&](const HopperTile& tile) { return suits(tile); });
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    if (!is_addressable(planned)) return {mma_->default_variant()};
    std::vector<Variant> variants;
    for (const HopperTile& tile : hopper_tiles()) {
      if (suits(tile)) variants.emplace_back(tile);
    }
    if (!has_few_rows(planned)) return variants;
    for (const auto& [columns, split_k] :
         {std::pair{64, 1}, {64, 2}, {64, 4}, {32, 2}, {32, 4}, {128, 1}, {128, 4}}) {
      const HopperTile tile = few_rows_tile(planned.core_shape.front(), columns, split_k);
      if (suits(tile)) variants.emplace_back(tile);
    }
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto tile = variant.as<HopperTile>();
    if (!tile) return mma_->generate(variant, wide_index);
    if (!is_block_quantized()) return {matmul(*tile, wide_index)};
    const int64_t lines = weights_.shape[1].sample();
    const int64_t pitch = steps_ * kStepBytes / element_bytes(step_);
    return {dequantize_weights(step_, lines, pitch, wide_index), matmul(*tile, wide_index)};
  }

 private:
  bool is_block_quantized() const { return step_.core.is<ir::BlockMatMul>(); }
  bool suits(const HopperTile& tile) const {
    constexpr int kMostDoubledSums = 96 * kWarpgroupThreads;
    const bool has_registers = !sums_in_stretches(step_) ||
                               tile.rows * tile.columns / tile.cooperative <= kMostDoubledSums;
    return has_registers && tile.split_k <= steps_;
  }

  bool has_few_rows(const plan::PlannedStep& planned) const {
    return !step_.core.is<ir::Conv>() && planned.core_shape.front() <= kMostFewRows;
  }

  // TMA takes neither an empty tensor nor a very long axis.
  static bool is_addressable(const plan::PlannedStep& planned) {
    return std::ranges::all_of(planned.operands[0].shape,
                               [](int64_t size) { return size > 0 && size < kTmaSizeLimit; });
  }

  Recipe matmul(const HopperTile& tile, bool wide_index) const {
    const DType dtype = step_.operands[0].dtype();
    const bool convolves = step_.core.is<ir::Conv>();
    const Dim rows = row_count(step_.epilogue);
    TensorMapSpec a = convolves ? im2col_map(step_) : matrix_map(step_);
    a.box_lines = tile.loaded_rows();
    TensorMapSpec b = weights_;
    b.box_lines = tile.columns / tile.multicast;

    KernelSource source("matmul_hopper.cuh", wide_index);
    const std::string map = source.tensor_map(a);
    const std::string row_source =
        convolves ? text("Im2colRows<Geometry, {}, {}>{{{}, {}}}", a.window_strides.size(),

                         ceil_div(a.shape[0].sample() * element_bytes(step_), kStepBytes), map,
                         define_geometry(source, step_))
                  : text("MatrixRows{{{}}}", map);
    const std::string column_source =
        text("WeightColumns<{}, {}>{{{}}}", tile.columns, tile.multicast, source.tensor_map(b));
    const HopperProblem problem{.wgmma = {dtype, tile.columns},
                                .batches = 1,
                                .rows = rows,
                                .steps = steps_,
                                .has_constant_weights = !is_block_quantized()};
    return finish_hopper_matmul(std::move(source), step_, tile, problem, row_source, column_source,
                                multiprocessors_);
  }

  const ir::Step& step_;
  std::unique_ptr<Generator> mma_;
  int multiprocessors_;
  TensorMapSpec weights_;
  int64_t columns_;
  int64_t steps_;
  int epilogue_additions_;
};

}  // namespace

std::unique_ptr<Generator> hopper_matmul_generator(const ir::Step& step,
                                                   const GeneratorOptions& options) {
  const ir::Value& weights = step.operands[1].value;
  if (options.architecture.compute_capability != kHopper || !uses_tensor_cores(step, options))
    return nullptr;
  if (step.core.is<ir::MatMul>() && (!weights.is_constant() || step.core.rank() > 2))
    return hopper_batched_matmul_generator(step, options);
  const bool suits = weights.is_constant() && !weights.element_count().is(0) && suits_tma(step);
  if (!suits || suits_weight_fragments(step, options)) return nullptr;
  if (step.core.is<ir::BlockMatMul>()) {
    if (!is_worth_dequantizing(step)) return nullptr;
    return with_block_quantized_gemv(step, std::make_unique<HopperMatMulGenerator>(step, options));
  }
  return with_gemv(step, {weights_for_tma(step), true},
                   std::make_unique<HopperMatMulGenerator>(step, options));
}

}  // namespace headrace::cuda

#include "vulkan/codegen/matmul_operands.h"

#include <cmath>

#include "ir/quantized.h"
#include "ir/simplify.h"
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

const ir::BlockMatMul* format_of(const ir::Step& step) {
  const auto* experts = step.core.as<ir::GroupedMatMul>();
  return experts != nullptr && experts->format ? &*experts->format
                                               : step.core.as<ir::BlockMatMul>();
}

}  // namespace

MatMulOperands::MatMulOperands(const ir::Step& step)
    : step_(step),
      conv_(step.core.as<ir::Conv>()),
      experts_(step.core.as<ir::GroupedMatMul>()),
      format_(format_of(step)) {
  const ir::Value& core = step.core;
  if (experts_ != nullptr) {
    sizes_ = {core.dim(0) * core.dim(1), 1, core.dim(2), core.input(0).dim(2)};
    return;
  }
  const Shape lines = weight_lines(step).layout.shape;
  sizes_ = {.batches = product(std::span(lines).first(lines.size() - 2)),
            .rows = conv_ != nullptr ? row_count(step.epilogue) : core.dim(-2),
            .columns = lines.end()[-2],
            .k = lines.back()};
}

MatMulOperands::Sizes<int64_t> MatMulOperands::sizes(const plan::PlannedStep& planned) const {
  const int64_t columns = planned.core_shape.back(),
                lines = count_elements(planned.core_shape) / columns;
  if (conv_ != nullptr)
    return {conv_->groups, lines, columns / conv_->groups,
            count_elements(planned.operands[1].shape) / columns};
  const int64_t rows = experts_ != nullptr ? 1 : planned.core_shape.end()[-2];
  return {lines / rows, rows, columns, planned.operands[0].shape.back()};
}

int MatMulOperands::longest_run() const {
  if (format_ == nullptr) return chunk_elements(dtype());
  return width_dividing(format_->block, 8 * kChunkBytes / format_->bits);
}

void MatMulOperands::define(Shader& shader, const Features& features, int run) const {
  const DType b_dtype =
      format_ != nullptr || experts_ != nullptr ? dtype() : step_.operands[1].dtype();
  shader.chunks(dtype())
      .type("Sum", step_.core.dtype())
      .macro("a_element_in", type_name(dtype()) + "_in")
      .macro("b_element_in", type_name(b_dtype) + "_in")
      .flag("CONVOLVES", conv_ != nullptr)
      .flag("SUMS_DISTANCES", step_.core.is<ir::Distances>())
      .flag("DOTS_BYTES", step_.multiplies_int8() && features.integer_dot_product)
      .constant("BITS", format_ != nullptr ? format_->bits : 0)
      .constant("RUN", run)
      .extent("BATCHES", sizes_.batches)
      .extent("ROWS", sizes_.rows)
      .extent("COLUMNS", sizes_.columns)
      .extent("SIZE_K", sizes_.k);
  define_a(shader);
  if (format_ != nullptr) {
    define_quantized_b(shader, run);
  } else {
    define_b(shader);
  }
}

void MatMulOperands::define_matrix(Shader& shader, const std::string& upper,
                                   const std::string& lower, const MatrixLines& lines) const {
  const auto& [shape, strides, offset] = lines.layout;
  const size_t batch_axes = shape.size() - 2;
  const int piece = piece_of(lines.layout, dtype());
  shader.address(upper, lines.place)
      .constant(upper + "_PIECE", piece)
      .macro(text("load_{}_piece", lower), text("load{}", piece * size_of(dtype())))
      .flag(upper + "_TRANSPOSED", !strides.back().is(1) && strides[batch_axes].is(1))
      .extent(upper + "_LINE_STRIDE", strides[batch_axes])
      .extent(upper + "_K_STRIDE", strides.back());
  if (experts_ == nullptr || lower == "a")
    shader.offset_function(lower + "_batch", std::span(shape).first(batch_axes),
                           std::span(strides).first(batch_axes));
}

void MatMulOperands::define_a(Shader& shader) const {
  const ir::Operand& a = step_.operands[0];
  if (conv_ == nullptr) {
    ir::Layout lines = a.layout;
    if (experts_ != nullptr) {
      const Dim choice_stride = lines.shape[1].is(1) ? 0 : lines.strides[1];
      lines.shape = {step_.core.dim(0), step_.core.dim(1), 1, sizes_.k};
      lines.strides = {lines.strides[0], choice_stride, 0, 1};
    }
    return define_matrix(shader, "A", "a", {memory_of(a), lines});
  }
  const Dim& group_inputs = step_.operands[1].layout.shape.back();
  int piece = chunk_elements(dtype());
  for (const Dim& size : {group_inputs, pixel_stride(step_), a.layout.offset})
    piece = width_dividing(size, piece);
  define_window(shader, step_);
  shader.address("A", memory_of(a))
      .constant("A_PIECE", piece)
      .macro("load_a_piece", text("load{}", piece * size_of(dtype())))
      .flag("A_TRANSPOSED", false)
      .extent("GROUP_INPUTS", group_inputs);
}

void MatMulOperands::define_choices(Shader& shader, const Dim& stride) const {
  shader.reader("read_choice", step_.operands[1])
      .macro("b_batch(batch)", text("(Index(read_choice(batch)) * {})", shader.size(stride)));
}

void MatMulOperands::define_b(Shader& shader) const {
  if (experts_ == nullptr) return define_matrix(shader, "B", "b", weight_lines(step_));
  const ir::Value& weights = step_.core.input(2);
  define_matrix(shader, "B", "b", {uploaded(weights), ir::dense_layout(weights.shape())});
  define_choices(shader, sizes_.columns * sizes_.k);
}

void MatMulOperands::define_quantized_b(Shader& shader, int run) const {
  const size_t first = experts_ != nullptr ? 2 : 1;
  const ir::Value &scales = step_.core.input(first + 1), &zero_points = step_.core.input(first + 2);
  const std::optional<double> zero_point = uniform_number(zero_points);
  constexpr double kLargestValue = 255;
  shader.address("B", uploaded(step_.core.input(first)))
      .macro("load_b_piece", text("load{}", run * format_->bits / 8))
      .flag("B_TRANSPOSED", false)
      .flag("HIGH_FIRST", format_->is_high_first)
      .flag("HAS_LEVELS", !format_->levels.empty())
      .flag("WHOLE_ZERO_POINT", zero_point && std::floor(*zero_point) == *zero_point &&
                                    std::abs(*zero_point) <= kLargestValue)
      .constant("BLOCK", format_->block)
      .constant("QUANTIZED_BLOCKS", scales.dim(-1).sample())
      .reader("read_scale", uploaded(scales), scales.dtype())
      .add(text("uvec4 packed_chunk(f32 x[CHUNK]) {{ return {}; }}\n",
                words_of(dtype(), "x", 0, chunk_elements(dtype()))));
  if (zero_point) {
    shader.real("zero_point_of(at)", *zero_point);
  } else {
    shader.reader("zero_point_of", uploaded(zero_points), zero_points.dtype());
  }
  if (!format_->levels.empty())
    shader.reader("read_level", uploaded(ir::levels_of(*format_)), DType::f32);
  if (experts_ != nullptr) {
    define_choices(shader, sizes_.columns);
  } else {
    shader.macro("b_batch(batch)", "0");
  }
}

}  // namespace headrace::vulkan

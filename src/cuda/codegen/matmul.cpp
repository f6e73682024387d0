// Matmuls and convolutions on `mma.sync`, which every GPU from Turing on has.
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/batched_map.h"
#include "cuda/codegen/block_quantized.h"
#include "cuda/codegen/conv_small_groups.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/fragment_matmul.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/weight_fragments.h"
#include "cuda/codegen/window_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

struct MmaTile {
  int rows;
  int columns;
  /// Whether the sizes of a Plan align an operand, where those of the model do not.
  bool aligns_a = false;
  bool aligns_b = false;

  std::string name() const {
    return text("mma{}x{}{}{}", rows, columns, aligns_a ? "/aligned_a" : "",
                aligns_b ? "/aligned_b" : "");
  }
  bool operator==(const MmaTile&) const = default;
};

/// Smallest first. The last is only for tensor cores.
constexpr auto kTiles =
    std::to_array<MmaTile>({{64, 32}, {64, 64}, {128, 32}, {128, 64}, {128, 128}});

constexpr int kTileThreads = 4 * kWarpThreads;
constexpr int kStagesWithAsyncCopies = 3;
constexpr int kStagesWithoutAsyncCopies = 2;

class MmaMatMulGenerator final : public Generator {
 public:
  MmaMatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.operands[0].dtype()),
        conv_(step.core.as<ir::Conv>()),
        b_(weight_lines(step)) {
    const Shape& shape = b_.layout.shape;
    batches_ = product(std::span(shape).first(shape.size() - 2));
    rows_ = conv_ != nullptr ? row_count(step.epilogue) : step.core.dim(-2);
    columns_ = shape.end()[-2];
    size_k_ = shape.back();
  }

  Variant default_variant() const override { return kTiles.front(); }

  // The largest tile that wastes little and still gives every multiprocessor work.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t groups = conv_ != nullptr ? conv_->groups : 1;
    const int64_t columns = planned.core_shape.back() / groups;
    const int64_t all_rows = count_elements(planned.core_shape) / columns;
    const int64_t rows = conv_ != nullptr ? all_rows / groups : planned.core_shape.end()[-2];
    const int64_t batches = all_rows / rows;
    MmaTile chosen = kTiles.front();
    for (const MmaTile& tile : tiles()) {
      const int64_t blocks = batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
      const bool wastes_little = rows > tile.rows / 2 && columns > tile.columns / 2;
      if (wastes_little && blocks >= options_.architecture.multiprocessors) chosen = tile;
    }
    return with_alignment(chosen, planned);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants;
    for (const MmaTile& tile : tiles()) variants.emplace_back(with_alignment(tile, planned));
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto tile = variant.get<MmaTile>();
    const int stage_bytes = (tile.rows + tile.columns) * kStepBytes;
    const bool has_async_copies = options_.architecture.compute_capability >= kAmpere;
    const int stages = has_async_copies ? kStagesWithAsyncCopies : kStagesWithoutAsyncCopies;
    KernelSource source(is_block_quantized() ? "matmul_block_quantized.cuh" : "matmul.cuh",
                        wide_index);
    Struct problem(source, "Problem");
    problem.type("T", operand_type(step_))
        .flag("kGrouped", conv_ != nullptr)
        .size("batches", batches_)
        .size("rows", rows_)
        .size("columns", columns_)
        .size("size_k", size_k_);
    if (is_tiled()) {
      problem.type("Unit", mma_unit(step_, options_))
          .constant("kTileRows", tile.rows)
          .constant("kTileColumns", tile.columns)
          .constant("kStages", stages);
    }
    const ir::Operand& a = step_.operands[0];
    const std::vector arguments{
        problem.define(),
        conv_ != nullptr
            ? define_im2col(source, step_, step_.operands[1].layout.shape.back().sample())
            : define_matrix(source, "A", {memory_of(a), a.layout}, tile.aligns_a),
        define_b(source, tile),
        define_epilogue(source, step_,
                        is_tiled() ? width_dividing(columns_, full_width(dtype_)) : 1)};
    if (!is_tiled()) {
      const Dim blocks = ceil_div(batches_ * rows_ * columns_, kBlockThreads);
      return {std::move(source).finish("scalar_matmul", arguments, {blocks, kBlockThreads})};
    }
    const Dim blocks = batches_ * ceil_div(rows_, tile.rows) * ceil_div(columns_, tile.columns);
    return {std::move(source).finish("mma_matmul", arguments,
                                     {blocks, kTileThreads, stages * stage_bytes})};
  }

 private:
  bool is_tiled() const { return is_tiled_matmul(step_); }
  bool is_block_quantized() const { return step_.core.is<ir::BlockMatMul>(); }
  int chunk() const { return chunk_elements(dtype_); }

  std::span<const MmaTile> tiles() const {
    if (!is_tiled()) return std::span(kTiles).first(1);
    if (!uses_tensor_cores(step_, options_)) return std::span(kTiles).first(kTiles.size() - 1);
    return kTiles;
  }

  bool is_transposed(const ir::Layout& lines) const {
    return is_tiled() && is_float(dtype_) && !lines.strides.back().is(1) &&
           lines.strides.end()[-2].is(1);
  }

  bool is_always_aligned(const ir::Layout& lines) const {
    return is_vectorisable(is_transposed(lines) ? transposed(lines) : lines, chunk());
  }

  MmaTile with_alignment(MmaTile tile, const plan::PlannedStep& planned) const {
    if (!step_.core.is<ir::MatMul>() || !is_tiled()) return tile;
    const auto aligns = [&](const ir::Layout& lines, const ir::ConcreteLayout& sized) {
      const ir::ConcreteLayout dense_last = is_transposed(lines) ? transposed(sized) : sized;
      const bool is_dense = is_transposed(lines) || lines.strides.back().is(1);
      return is_dense && !is_always_aligned(lines) && dense_last.shape.back() % chunk() == 0 &&
             is_tma_addressable(dense_last, dtype_);
    };
    tile.aligns_a = aligns(step_.operands[0].layout, planned.operands[0]);
    tile.aligns_b = b_.place.kind == MemoryRef::Kind::buffer &&
                    aligns(b_.layout, transposed(planned.operands[1]));
    return tile;
  }

  std::string define_matrix(KernelSource& source, const char* name, const MatrixLines& lines,
                            bool is_aligned) const {
    const auto& [shape, strides, offset] = lines.layout;
    const size_t batch_axes = shape.size() - 2;
    const std::string instance =
        Struct(source, name)
            .flag("kIsTransposed", is_transposed(lines.layout))
            .flag("kAligned", is_aligned || is_always_aligned(lines.layout))
            .pointer("data", lines.place, dtype_)
            .offset("batch_offset", std::span(shape).first(batch_axes),
                    std::span(strides).first(batch_axes))
            .size("line_stride", strides[batch_axes])
            .size("k_stride", strides.back())
            .define();
    return text("MatrixSource<{}>{{{}}}", name, instance);
  }

  std::string define_b(KernelSource& source, const MmaTile& tile) const {
    if (suits_weight_fragments(step_, options_)) return define_weight_fragments(source, step_);
    return is_block_quantized() ? define_block_quantized_weights(source, step_)
                                : define_matrix(source, "B", b_, tile.aligns_b);
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  DType dtype_;
  const ir::Conv* conv_;
  MatrixLines b_;
  Dim batches_, rows_, columns_, size_k_;
};

}  // namespace

std::unique_ptr<Generator> mma_matmul_generator(const ir::Step& step,
                                                const GeneratorOptions& options) {
  auto tiled = std::make_unique<MmaMatMulGenerator>(step, options);
  if (suits_weight_fragments(step, options))
    return fragment_matmul_generator(step, options, std::move(tiled));
  if (step.core.is<ir::BlockMatMul>()) return with_block_quantized_gemv(step, std::move(tiled));
  const ir::Value& weights = step.operands[1].value;
  if (!weights.is_constant() || weights.rank() != 2) return tiled;
  return with_gemv(step, {permute(weights, {1, 0}), false}, std::move(tiled));
}

}  // namespace headrace::cuda

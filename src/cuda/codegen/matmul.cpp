// Matrix products and convolutions, on the portable kernels.
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/block_weights.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/window_source.h"
#include "gpu/formula_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

struct Tile {
  int rows;
  int columns;
};

constexpr auto kTiles = std::to_array<Tile>({{64, 32}, {64, 64}, {128, 32}, {128, 64}, {128, 128}});

/// Lines along the depth: `[batch..., line, depth]`.
struct Lines {
  MemoryRef place;
  ir::Layout layout;
};

Lines dense_constant(const ir::Value& value) {
  return {{.kind = MemoryRef::Kind::constant, .constant = value}, ir::dense_layout(value.shape())};
}

class ProductGenerator final : public Generator {
 public:
  ProductGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.operands[0].dtype()),
        conv_(step.core.as<ir::Conv>()),
        b_(columns_of_b()) {
    const Shape& shape = b_.layout.shape;
    batches_ = product(std::span(shape).first(shape.size() - 2));
    rows_ = conv_ != nullptr ? row_count(step.epilogue) : step.core.dim(-2);
    columns_ = shape.end()[-2];
    depth_ = shape.back();
  }

  // The largest tile that wastes little and still gives every multiprocessor work.
  int choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t groups = conv_ != nullptr ? conv_->groups : 1,
                  columns = planned.core_shape.back() / groups;
    const int64_t all_rows = count_elements(planned.core_shape) / columns;
    const int64_t rows = conv_ != nullptr ? all_rows / groups : planned.core_shape.end()[-2];
    int chosen = 0;
    for (const int variant : candidates(planned)) {
      const Tile tile = kTiles.at(variant);
      const int64_t blocks =
          all_rows / rows * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
      const bool fits = rows > tile.rows / 2 && columns > tile.columns / 2;
      if (fits && blocks >= options_.architecture.multiprocessors) chosen = variant;
    }
    return chosen;
  }

  std::vector<int> candidates(const plan::PlannedStep& /*planned*/) const override {
    if (!is_tiled()) return {0};
    return uses_tensor_cores(step_, options_) ? std::vector{0, 1, 2, 3, 4}
                                              : std::vector{0, 1, 2, 3};
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    const Tile tile = kTiles.at(variant);
    const int stage_bytes = (tile.rows + tile.columns) * 128;
    const int stages = options_.architecture.compute_capability >= 80 ? 3 : 2;
    KernelSource source(has_blocks() ? "matmul_blocks.cuh" : "matmul.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype_))
        .flag("kGrouped", conv_ != nullptr)
        .size("batches", batches_)
        .size("rows", rows_)
        .size("columns", columns_)
        .size("depth", depth_);
    if (is_tiled()) {
      problem.type("Unit", unit())
          .constant("kTileRows", tile.rows)
          .constant("kTileColumns", tile.columns)
          .constant("kStages", stages);
    }
    const ir::Operand& a = step_.operands[0];
    const std::vector arguments{
        problem.define(),
        conv_ != nullptr ? define_windows(source)
                         : define_matrix(source, "A", {memory_of(a), a.layout}),
        has_blocks() ? define_block_weights(source, step_) : define_matrix(source, "B", b_),
        define_epilogue(source, step_,
                        is_tiled() ? width_dividing(columns_, full_width(dtype_)) : 1)};
    if (!is_tiled()) {
      const Dim blocks = ceil_div(batches_ * rows_ * columns_, kBlockThreads);
      return {std::move(source).finish("plain_product", arguments, {blocks, kBlockThreads})};
    }
    const Dim blocks = batches_ * ceil_div(rows_, tile.rows) * ceil_div(columns_, tile.columns);
    return {std::move(source).finish("product", arguments, {blocks, 128, stages * stage_bytes})};
  }

 private:
  bool is_tiled() const { return is_tiled_product(step_); }
  bool has_blocks() const { return step_.core.is<ir::BlockMatMul>(); }
  int chunk() const { return chunk_elements(dtype_); }

  // A convolution of so few channels is a network's first. It is a small part of the work, and
  // every later layer amplifies its rounding, so it is spared TF32's.
  std::string unit() const {
    if (step_.multiplies_int8()) return "TensorCores<u8>";
    const bool is_first_layer = conv_ != nullptr && conv_->groups == 1 &&
                                provably_at_most(step_.operands[1].layout.shape.back(), 4);
    const bool splits =
        is_first_layer && dtype_ == DType::f32 && uses_tensor_cores(dtype_, options_);
    return splits ? "SplitTensorCores<f32>" : product_unit(dtype_, options_);
  }

  Lines columns_of_b() const {
    if (has_blocks())
      return {{}, ir::dense_layout({step_.core.dim(1), step_.core.input(0).dim(1)})};
    const ir::Operand& b = step_.operands[1];
    const int rank = b.value.rank();
    if (conv_ != nullptr) {
      const Shape& shape = b.layout.shape;
      const Shape grouped{conv_->groups, floor_div(shape[0], conv_->groups),
                          product(std::span(shape).subspan(1))};
      return {b.value.is_constant() ? dense_constant(b.value).place : memory_of(b),
              {grouped, ir::dense_layout(grouped).strides,
               b.value.is_constant() ? 0 : b.layout.offset}};
    }
    if (b.value.is_constant() && rank == 2) return dense_constant(permute(b.value, {1, 0}));
    Lines lines{memory_of(b), b.layout};
    std::swap(lines.layout.shape[rank - 2], lines.layout.shape[rank - 1]);
    std::swap(lines.layout.strides[rank - 2], lines.layout.strides[rank - 1]);
    return lines;
  }

  std::string define_matrix(KernelSource& source, const char* name, const Lines& lines) const {
    const auto& [shape, strides, offset] = lines.layout;
    const size_t batch_axes = shape.size() - 2;
    const std::string instance = Struct(source, name)
                                     .flag("kAligned", is_vectorisable(lines.layout, chunk()))
                                     .pointer("data", lines.place, dtype_)
                                     .offset("batch_offset", std::span(shape).first(batch_axes),
                                             std::span(strides).first(batch_axes))
                                     .size("line_stride", strides[batch_axes])
                                     .size("depth_stride", strides.back())
                                     .define();
    return text("MatrixSource<{}>{{{}}}", name, instance);
  }

  std::string define_windows(KernelSource& source) const {
    const ir::Operand& image = step_.operands[0];
    const int64_t group_channels = step_.operands[1].layout.shape.back().sample();
    const Dim stride = pixel_stride(step_);
    const std::string instance =
        Struct(source, "Image")
            .flag("kAligned", group_channels % chunk() == 0 && divides(chunk(), stride) &&
                                  divides(chunk(), image.layout.offset))
            .constant("kGroupChannels", group_channels)
            .size("pixel_stride", stride)
            .pointer("data", memory_of(image), dtype_)
            .define();
    return text("WindowSource<Image, Geometry>{{{}, {}}}", instance,
                define_geometry(source, step_));
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  DType dtype_;
  const ir::Conv* conv_;
  Lines b_;
  Dim batches_, rows_, columns_, depth_;
};

}  // namespace

std::unique_ptr<Generator> product_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  auto tiled = std::make_unique<ProductGenerator>(step, options);
  if (step.core.is<ir::BlockMatMul>()) return with_few_rows_of_blocks(step, std::move(tiled));
  const ir::Value& weights = step.operands[1].value;
  if (!weights.is_constant() || weights.rank() != 2) return tiled;
  return with_few_rows(step, {permute(weights, {1, 0}), false}, std::move(tiled));
}

}  // namespace headrace::cuda

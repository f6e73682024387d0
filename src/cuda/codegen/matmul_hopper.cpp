// Matrix products and convolutions with constant weights, on Hopper's copy engine and warpgroups.
#include <algorithm>
#include <limits>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/block_weights.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/hopper_tiles.h"
#include "cuda/codegen/wgmma_source.h"
#include "cuda/codegen/window_source.h"
#include "gpu/formula_source.h"
#include "ir/build.h"
#include "ir/quantized.h"

namespace headrace::cuda {
namespace {

constexpr int64_t kStepBytes = 128;

int64_t element_bytes(const ir::Step& step) {
  return static_cast<int64_t>(size_of(step.operands[0].dtype()));
}

/// `[column][depth]`, with each tap padded to whole steps and the columns in feeding order.
ir::Value packed_weights(const ir::Step& step) {
  const ir::Value& given = step.operands[1].value;
  const int64_t run = full_width(given.dtype());
  ir::Value lines = step.core.is<ir::Conv>() ? given : permute(given, {1, 0});
  lines = padded_to_multiple(lines, lines.rank() - 1, kStepBytes / element_bytes(step));
  lines = padded_to_multiple(merge_axes(lines, 1, lines.rank()), 0, 4 * run);
  const Shape pairs{floor_div(lines.dim(0), 4 * run), 4, run / 2, lines.dim(1) * 2};
  return reshape(permute(reshape(lines, pairs), {0, 2, 1, 3}), lines.shape());
}

/// Weights that stay packed are written out to the workspace before each product.
TensorMapSpec weight_map(const ir::Step& step) {
  const DType dtype = step.operands[0].dtype();
  if (!step.core.is<ir::BlockMatMul>()) {
    const ir::Value lines = packed_weights(step);
    return {{.kind = MemoryRef::Kind::constant, .constant = lines},
            dtype,
            {lines.dim(1), lines.dim(0)},
            {lines.dim(1) * element_bytes(step)}};
  }
  const int64_t depth = step.core.input(0).dim(1).sample();
  const int64_t lines = round_up(step.core.dim(1).sample(), int64_t{4} * full_width(dtype));
  return {{.kind = MemoryRef::Kind::workspace},
          dtype,
          {depth, lines},
          {round_up(depth * element_bytes(step), kStepBytes)}};
}

bool is_worth_unpacking(const ir::Step& step) {
  constexpr int64_t kMostWorkspace = int64_t{256} << 20;
  const TensorMapSpec map = weight_map(step);
  return step.core.input(0).dim(1).is_constant() &&
         provably_at_most(map.shape[1] * map.byte_strides[0], kMostWorkspace);
}

TensorMapSpec matrix_map(const ir::Step& step) {
  const ir::Operand& a = step.operands[0];
  const auto& [shape, strides, offset] = a.layout;
  const Dim row_stride = shape[0].is(1) ? shape[1] : strides[0];
  return {memory_of(a), a.dtype(), {shape[1], shape[0]}, {row_stride * element_bytes(step)}};
}

/// A one-dimensional image is given a height of 1.
TensorMapSpec image_map(const ir::Step& step) {
  const ir::Operand& image = step.operands[0];
  const ir::Window& window = window_of(step);
  TensorMapSpec map{memory_of(image), image.dtype(), {step.operands[1].layout.shape.back()}, {}};
  for (int axis = static_cast<int>(window.size.size()) - 1; map.shape.size() < 3; --axis) {
    const bool exists = axis >= 0;
    const Dim size = exists ? image.layout.shape[1 + axis] : 1,
              first = exists ? -window.pads[axis] : 0;
    const int64_t stride = exists ? window.strides[axis] : 1;
    map.shape.push_back(size);
    map.window_strides.push_back(stride);
    map.first_window.push_back(first);
    map.last_window.push_back(first + (exists ? step.core.dim(1 + axis) - 1 : 0) * stride -
                              (size - 1));
  }
  map.shape.push_back(image.layout.shape[0]);
  Dim byte_stride = pixel_stride(step) * element_bytes(step);
  for (const Dim& size : std::span(map.shape).subspan(1)) {
    map.byte_strides.push_back(byte_stride);
    byte_stride = byte_stride * size;
  }
  return map;
}

bool suits_copy_engine(const ir::Step& step) {
  const ir::Layout& layout = step.operands[0].layout;
  const auto chunk = static_cast<int>(16 / element_bytes(step));
  const auto* conv = step.core.as<ir::Conv>();
  if (conv == nullptr) {
    return step.core.rank() == 2 && is_vectorisable(layout, chunk) &&
           (layout.shape[0].is(1) || provably_at_most(layout.shape[1], layout.strides[0]));
  }
  // A tap takes a whole step, which few channels would mostly waste.
  const int64_t channels = step.operands[1].layout.shape.back().sample();
  if (conv->groups != 1 || conv->window.size.size() > 2 || channels % chunk != 0 ||
      channels * element_bytes(step) < kStepBytes / 2 || !divides(chunk, layout.offset) ||
      !divides(chunk, pixel_stride(step))) {
    return false;
  }
  // The limits of the engine's fields.
  const auto is_small = [](const Dim& dim) {
    return provably_at_most(-127, dim) && provably_at_most(dim, 127);
  };
  for (size_t axis = 0; axis < conv->window.size.size(); ++axis) {
    const int64_t reach = (conv->window.size[axis] - 1) * conv->window.dilations[axis];
    if (conv->window.strides[axis] > 8 || reach > 127) return false;
  }
  const TensorMapSpec map = image_map(step);
  return std::ranges::all_of(map.first_window, is_small) &&
         std::ranges::all_of(map.last_window, is_small);
}

/// Its work for each element, in additions.
int weight_of(const ir::Formula& epilogue) {
  constexpr int kSpecialFunctionAdditions = 9, kQuantizeAdditions = 6;
  int weight = 0;
  for (const ir::Instruction& instruction : epilogue.instructions) {
    if (instruction.kind != ir::Instruction::Kind::map) continue;
    if (instruction.op == ir::MapOp::quantize) {
      weight += kQuantizeAdditions;
    } else {
      const bool is_special = needs_floats(instruction.op) && instruction.op != ir::MapOp::round;
      weight += is_special ? kSpecialFunctionAdditions : 1;
    }
  }
  return weight;
}

class HopperProductGenerator final : public Generator {
 public:
  HopperProductGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        portable_(product_generator(step, options)),
        multiprocessors_(options.architecture.multiprocessors),
        weights_(weight_map(step)),
        columns_(step.core.dim(-1).sample()),
        steps_(weights_.byte_strides[0].sample() / kStepBytes) {}

  int choose_variant(const plan::PlannedStep& planned) const override {
    if (!is_addressable(planned)) return kPortable;
    const ProductSize size{count_elements(planned.core_shape) / columns_, columns_, steps_,
                           weight_of(step_.epilogue)};
    std::pair best{std::numeric_limits<double>::infinity(), 0};
    for (const int variant : candidates(planned))
      best =
          std::min(best, {estimate_time(hopper_tiles()[variant], size, multiprocessors_), variant});
    return best.second;
  }

  std::vector<int> candidates(const plan::PlannedStep& planned) const override {
    if (!is_addressable(planned)) return {kPortable};
    std::vector<int> variants;
    for (int variant = 0; variant < std::ssize(hopper_tiles()); ++variant) {
      if (hopper_tiles()[variant].split <= steps_) variants.push_back(variant);
    }
    return variants;
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    if (variant == kPortable) return portable_->generate(0, wide_index);
    const HopperTile tile = hopper_tiles()[variant];
    const DType dtype = step_.operands[0].dtype();
    const bool convolves = step_.core.is<ir::Conv>();
    const Dim rows = row_count(step_.epilogue);
    TensorMapSpec a = convolves ? image_map(step_) : matrix_map(step_);
    a.box_lines = tile.rows;
    TensorMapSpec b = weights_;
    b.box_lines = tile.columns / tile.pair;
    const bool unpacks = step_.core.is<ir::BlockMatMul>();

    KernelSource source("matmul_hopper.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(dtype))
            .constant("kTileRows", tile.rows)
            .constant("kTileColumns", tile.columns)
            .constant("kStages", tile.stages)
            .constant("kSharers", tile.sharers)
            .constant("kTakers", tile.takers)
            .constant("kPair", tile.pair)
            .constant("kSplit", tile.split)
            .constant("kColumns", columns_)
            .constant("kSteps", steps_)
            .flag("kFollowsUnpacking", unpacks)
            .size("rows", rows)
            .value("a", source.tensor_map(a))
            .value("b", source.tensor_map(b))
            .member(warpgroup_method("multiply", {dtype, tile.columns}))
            .define(),
        convolves ? text("WindowRows<Geometry, {}>{{{}}}",
                         ceil_div(a.shape[0].sample() * element_bytes(step_), kStepBytes),
                         define_geometry(source, step_))
                  : "MatrixRows{}",
        define_epilogue(source, step_, width_dividing(columns_, full_width(dtype)))};
    const Dim tiles = ceil_div(rows, tile.rows * tile.pair) * ceil_div(columns_, tile.columns);
    const int resident = multiprocessors_ * tile.blocks_per_multiprocessor / tile.pair;
    const Dim blocks = tile.split > 1 ? tiles * tile.split : min(tiles, resident) * tile.pair;
    std::vector<Recipe> recipes;
    if (unpacks) {
      const int64_t pitch = steps_ * kStepBytes / element_bytes(step_);
      recipes.push_back(unpacking(step_, b.shape[1].sample(), pitch, wide_index));
    }
    recipes.push_back(
        std::move(source).finish("hopper_product", arguments,
                                 {blocks, tile.threads(), tile.shared_bytes(),
                                  tile.blocks_per_multiprocessor, tile.split * tile.pair}));
    return recipes;
  }

 private:
  static constexpr int kPortable = -1;

  // The engine takes neither an empty tensor nor coordinates beyond 32 bits.
  static bool is_addressable(const plan::PlannedStep& planned) {
    return std::ranges::all_of(planned.operands[0].shape,
                               [](int64_t size) { return size > 0 && size < (1 << 30); });
  }

  const ir::Step& step_;
  std::unique_ptr<Generator> portable_;
  int multiprocessors_;
  TensorMapSpec weights_;
  int64_t columns_;
  int64_t steps_;
};

}  // namespace

std::unique_ptr<Generator> hopper_product_generator(const ir::Step& step,
                                                    const GeneratorOptions& options) {
  const ir::Value& weights = step.operands[1].value;
  const bool suits = options.architecture.compute_capability == 90 &&
                     uses_tensor_cores(step, options) && weights.is_constant() &&
                     !weights.element_count().is(0) && suits_copy_engine(step);
  if (!suits) return nullptr;
  if (step.core.is<ir::BlockMatMul>()) {
    if (!is_worth_unpacking(step)) return nullptr;
    return with_few_rows_of_blocks(step, std::make_unique<HopperProductGenerator>(step, options));
  }
  return with_few_rows(step, {packed_weights(step), true},
                       std::make_unique<HopperProductGenerator>(step, options));
}

}  // namespace headrace::cuda

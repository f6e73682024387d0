#include "cuda/codegen/matmul_plain.h"

#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/gemv.h"
#include "cuda/codegen/lines.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

constexpr std::string_view kHeader = "matmul_plain.cuh";

const Dim& k_size_of(const ir::Step& step) { return step.operands[0].layout.shape.back(); }

std::span<const Dim> batch_of(const ir::Step& step) {
  return std::span(step.core.shape()).first(step.core.rank() - 2);
}

/// The rows of operand 0, or the columns of operand 1.
std::string define_lines(KernelSource& source, const ir::Step& step, int index) {
  const ir::Operand& operand = step.operands[index];
  const ir::Layout& layout = operand.layout;
  const int rank = step.core.rank(), line_axis = rank - 2 + index, k_axis = rank - 1 - index;
  return Struct(source, index == 0 ? "Left" : "Right")
      .flag("kIsDenseAlongK", layout.strides[k_axis].is(1))
      .pointer("data", memory_of(operand), operand.dtype())
      .offset("start", batch_of(step), std::span(layout.strides).first(rank - 2))
      .size("lines", layout.shape[line_axis])
      .size("line_stride", layout.strides[line_axis])
      .size("k_stride", layout.strides[k_axis])
      .define();
}

class PlainMatMulGenerator final : public Generator {
 public:
  PlainMatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        uses_fragments_(step.core.is<ir::MatMul>() && step.core.dtype() == DType::f64 &&
                        options.architecture.compute_capability >= kAmpere) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr int kEdge = 64, kFragmentBlocksPerMultiprocessor = 3;
    KernelSource source(kHeader, wide_index);
    const std::string sums = uses_fragments_
                                 ? "Float64FragmentSums"
                                 : text("ThreadSums<T, {}>", step_.core.is<ir::Distances>());
    const std::vector arguments{Struct(source, "Problem")
                                    .type("T", type_name(step_.core.dtype()))
                                    .type("Sums", sums)
                                    .size("k_size", k_size_of(step_))
                                    .define(),
                                define_lines(source, step_, 0), define_lines(source, step_, 1),
                                define_epilogue(source, step_, 1)};
    const Dim blocks = product(batch_of(step_)) * ceil_div(step_.core.dim(-2), kEdge) *
                       ceil_div(step_.core.dim(-1), kEdge);
    const LaunchShape by_fragments{.blocks = blocks,
                                   .threads = kWarpgroupThreads,
                                   .blocks_per_multiprocessor = kFragmentBlocksPerMultiprocessor};
    return {std::move(source).finish(
        "plain_matmul", arguments,
        uses_fragments_ ? by_fragments : LaunchShape{blocks, kBlockThreads})};
  }

 private:
  const ir::Step& step_;
  bool uses_fragments_;
};

class TinyMatMulGenerator final : public Generator {
 public:
  explicit TinyMatMulGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Dim rows = row_count(step_.epilogue), columns = step_.core.dim(-1);
    int width = width_dividing(columns, full_width(step_.core.dtype()));
    while (!is_vectorisable(step_.outputs.front().layout, width)) width /= 2;
    KernelSource source(kHeader, wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(step_.core.dtype()))
            .flag("kLoadsVectors", is_vectorisable(step_.operands[1].layout, width))
            .size("rows", rows)
            .size("k_size", k_size_of(step_))
            .define(),
        define_lines(source, step_, 0), define_lines(source, step_, 1),
        define_epilogue(source, step_, width)};
    Recipe recipe = std::move(source).finish("tiny_matmul", arguments,
                                             one_thread_each(rows * floor_div(columns, width)));
    recipe.relies_on_cache = true;
    return {recipe};
  }

 private:
  const ir::Step& step_;
};

struct DeepSplit {
  static std::string name() { return "deep"; }
  bool operator==(const DeepSplit&) const = default;
};

/// The parts of K are a batch of matmuls into the workspace, which a second kernel adds up.
class DeepSplitGenerator final : public Generator {
 public:
  static constexpr int kAddingWarps = 8;

  DeepSplitGenerator(const ir::Step& step, const GeneratorOptions& options, int64_t parts,
                     std::unique_ptr<Generator> tiled)
      : step_(step),
        parts_(parts),
        batched_step_(batched_step()),
        batched_(mma_matmul_generator(batched_step_, options)),
        tiled_(std::move(tiled)) {}

  Variant default_variant() const override { return tiled_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const Variant usual = tiled_->choose_variant(planned);
    return has_few_results(planned) && !usual.as<Gemv>() ? DeepSplit{} : usual;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants = tiled_->candidates(planned);
    if (has_few_results(planned)) variants.emplace_back(DeepSplit{});
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    if (!variant.as<DeepSplit>()) return tiled_->generate(variant, wide_index);
    std::vector<Recipe> recipes = batched_->generate(batched_->default_variant(), wide_index);
    for (MemoryRef& place : recipes.front().pointers) {
      if (place.kind == MemoryRef::Kind::buffer && place.buffer == kWorkspace)
        place = workspace_at();
    }
    recipes.front().workspace_bytes = batched_step_.core.element_count() * int64_t{sizeof(float)};
    recipes.push_back(add_parts(wide_index));
    return recipes;
  }

 private:
  static constexpr int kWorkspace = -2;  ///< In place of a buffer.

  /// So few that their tiles, even split among a cluster, would leave most of the GPU idle.
  static bool has_few_results(const plan::PlannedStep& planned) {
    constexpr int64_t kEdge = 64, kMostTiles = 8;
    const std::vector<int64_t>& shape = planned.core_shape;
    return ceil_div(shape[0], kEdge) * ceil_div(shape[1], kEdge) <= kMostTiles;
  }

  ir::Operand in_parts(int index) const {
    const int k_axis = 1 - index;
    ir::Operand operand = step_.operands[index];
    auto& [shape, strides, offset] = operand.layout;
    shape[k_axis] = floor_div(shape[k_axis], parts_);
    const Dim part_stride = strides[k_axis] * shape[k_axis];
    shape.insert(shape.begin(), parts_);
    strides.insert(strides.begin(), part_stride);
    operand.value = ir::input(index, operand.dtype(), shape);
    return operand;
  }

  ir::Step batched_step() const {
    using Kind = ir::Instruction::Kind;
    const ir::Operand a = in_parts(0), b = in_parts(1);
    const DType dtype = step_.core.dtype();
    const Shape shape{parts_, step_.core.dim(0), step_.core.dim(1)};
    const ir::Value core(ir::MatMul{}, {a.value, b.value}, dtype, shape);
    const ir::Formula widening{shape,
                               {{.kind = Kind::result, .dtype = dtype},
                                {.kind = Kind::map, .dtype = DType::f32, .arguments = {0}}}};
    const ir::Output sums{kWorkspace, ir::dense_layout(shape), ir::input(2, DType::f32, shape)};
    return {core, {a, b}, {}, widening, {sums}};
  }

  Recipe add_parts(bool wide_index) const {
    KernelSource source(kHeader, wide_index);
    const std::vector arguments{Struct(source, "Problem")
                                    .constant("kWarps", kAddingWarps)
                                    .constant("kParts", parts_)
                                    .size("rows", step_.core.dim(0))
                                    .size("columns", step_.core.dim(1))
                                    .pointer("parts", workspace_at(), DType::f32)
                                    .define(),
                                define_epilogue(source, step_, 1)};
    const Dim blocks = ceil_div(step_.core.element_count(), kWarpThreads);
    return std::move(source).finish("add_matmul_parts", arguments,
                                    {blocks, kAddingWarps * kWarpThreads});
  }

  const ir::Step& step_;
  int64_t parts_;
  ir::Step batched_step_;
  std::unique_ptr<Generator> batched_;
  std::unique_ptr<Generator> tiled_;
};

}  // namespace

std::unique_ptr<Generator> plain_matmul_generator(const ir::Step& step,
                                                  const GeneratorOptions& options) {
  return std::make_unique<PlainMatMulGenerator>(step, options);
}

std::unique_ptr<Generator> tiny_matmul_generator(const ir::Step& step) {
  constexpr int64_t kMostResults = 256, kLongestK = 64;
  const bool is_tiny = step.core.rank() > 2 && !step.multiplies_int8() && !step.pairs_columns() &&
                       provably_at_most(step.core.dim(-2) * step.core.dim(-1), kMostResults) &&
                       provably_at_most(k_size_of(step), kLongestK);
  return is_tiny ? std::make_unique<TinyMatMulGenerator>(step) : nullptr;
}

std::unique_ptr<Generator> with_deep_split(const ir::Step& step, const GeneratorOptions& options,
                                           std::unique_ptr<Generator> tiled) {
  constexpr int64_t kShortestK = 8192, kShortestPart = 256, kFewestParts = 16, kMostParts = 128;
  static_assert(kFewestParts % DeepSplitGenerator::kAddingWarps == 0);
  const Dim& k_size = k_size_of(step);
  const DType dtype = step.core.dtype();
  if (step.core.rank() != 2 || accumulation_type(dtype) != DType::f32 || step.pairs_columns() ||
      !provably_at_most(kShortestK, k_size)) {
    return tiled;
  }
  for (int64_t parts = kMostParts; parts >= kFewestParts; parts /= 2) {
    if (provably_at_most(parts * kShortestPart, k_size) &&
        divides(parts * chunk_elements(dtype), k_size)) {
      return std::make_unique<DeepSplitGenerator>(step, options, parts, std::move(tiled));
    }
  }
  return tiled;
}

}  // namespace headrace::cuda

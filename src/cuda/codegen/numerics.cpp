// Fourier transforms, plain matmuls and Gaussian elimination.
#include <algorithm>
#include <utility>

#include "cuda/codegen/lines.h"
#include "gpu/formula_source.h"
#include "ir/fourier.h"

namespace headrace::cuda {
namespace {

class FourierGenerator final : public Generator {
 public:
  explicit FourierGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const DType dtype = step_.core.dtype();
    const Shape& shape = step_.operands[0].layout.shape;
    const int64_t length = shape[2].sample();
    const int64_t block_rows = std::max<int64_t>(2 * kBlockThreads / length, 1);
    KernelSource source("numerics.cuh", wide_index);
    const std::string problem = Struct(source, "Problem")
                                    .type("T", type_name(dtype))
                                    .constant("kLength", length)
                                    .constant("kRows", block_rows)
                                    .flag("kInverse", step_.core.as<ir::Fourier>()->inverse)
                                    .flag("kIsComplex", shape[0].sample() == 2)
                                    .size("rows", shape[1])
                                    .size("bins", step_.core.dim(2))
                                    .pointer("input", memory_of(step_.operands[0]), dtype)
                                    .pointer("output", output_memory(step_), dtype)
                                    .define();
    const std::string radices = text("Radices<{}>()", join(ir::fourier_radices(length)));
    return {std::move(source).finish("fourier", {problem, radices},
                                     {ceil_div(shape[1], block_rows), kBlockThreads})};
  }

 private:
  const ir::Step& step_;
};

class PlainMatMulGenerator final : public Generator {
 public:
  explicit PlainMatMulGenerator(const ir::Step& step) : step_(step), rank_(step.core.rank()) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr int kEdge = 64;
    KernelSource source("numerics.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(step_.core.dtype()))
            .flag("kSquaresDifferences", step_.core.is<ir::Distances>())
            .size("k_size", step_.operands[0].layout.shape.back())
            .define(),
        define_operand(source, "Left", step_.operands[0], rank_ - 2, rank_ - 1),
        define_operand(source, "Right", step_.operands[1], rank_ - 1, rank_ - 2),
        define_epilogue(source, step_, 1)};
    const Dim blocks = product(batch()) * ceil_div(step_.core.dim(-2), kEdge) *
                       ceil_div(step_.core.dim(-1), kEdge);
    return {std::move(source).finish("plain_matmul", arguments, {blocks, kBlockThreads})};
  }

 private:
  std::span<const Dim> batch() const { return std::span(step_.core.shape()).first(rank_ - 2); }

  std::string define_operand(KernelSource& source, const char* name, const ir::Operand& operand,
                             int line_axis, int k_axis) const {
    const ir::Layout& layout = operand.layout;
    return Struct(source, name)
        .flag("kIsDenseAlongK", layout.strides[k_axis].is(1))
        .pointer("data", memory_of(operand), operand.dtype())
        .offset("start", batch(), std::span(layout.strides).first(rank_ - 2))
        .size("lines", layout.shape[line_axis])
        .size("line_stride", layout.strides[line_axis])
        .size("k_stride", layout.strides[k_axis])
        .define();
  }

  const ir::Step& step_;
  int rank_;
};

/// The threads that share a matrix.
struct MatrixTeam {
  int threads;

  std::string name() const { return text("team{}", threads); }
  bool operator==(const MatrixTeam&) const = default;
};

class EliminateGenerator final : public Generator {
 public:
  explicit EliminateGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const override { return kByWarp; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kMostRowsForWarp = 16;
    return planned.operands[0].shape.back() <= kMostRowsForWarp ? kByWarp : kByBlock;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kByWarp, kByBlock};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const int threads = variant.get<MatrixTeam>().threads;
    const bool inverts = step_.core.as<ir::Eliminate>()->inverts;
    const ir::Operand& input = step_.operands[0];
    const Dim &count = input.layout.shape[0], &n = input.layout.shape[1];
    const Dim column_bytes = count * n * int64_t{sizeof(double)};
    const MemoryRef matrices = inverts ? output_memory(step_) : workspace_at(2 * column_bytes);
    KernelSource source("numerics.cuh", wide_index);
    const std::string problem = Struct(source, "Problem")
                                    .constant("kThreads", threads)
                                    .flag("kInverts", inverts)
                                    .size("n", n)
                                    .pointer("input", memory_of(input), DType::f64)
                                    .pointer("matrices", matrices, DType::f64)
                                    .pointer("factors", workspace_at(), DType::f64)
                                    .pointer("pivots", workspace_at(column_bytes), DType::i64)
                                    .pointer("output", output_memory(step_), DType::f64)
                                    .define();
    Recipe recipe = std::move(source).finish("eliminate", {problem}, {count, threads});
    recipe.workspace_bytes = column_bytes * (inverts ? 2 : n + 2);
    recipe.relies_on_cache = true;
    return {recipe};
  }

 private:
  static constexpr MatrixTeam kByWarp{kWarpThreads};
  static constexpr MatrixTeam kByBlock{1024};

  const ir::Step& step_;
};

}  // namespace

std::unique_ptr<Generator> fourier_generator(const ir::Step& step) {
  return std::make_unique<FourierGenerator>(step);
}

std::unique_ptr<Generator> plain_matmul_generator(const ir::Step& step) {
  return std::make_unique<PlainMatMulGenerator>(step);
}

std::unique_ptr<Generator> eliminate_generator(const ir::Step& step) {
  return std::make_unique<EliminateGenerator>(step);
}

}  // namespace headrace::cuda

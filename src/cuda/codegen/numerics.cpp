// Fourier transforms and Gaussian elimination.
#include <algorithm>
#include <utility>

#include "cuda/codegen/lines.h"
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

std::unique_ptr<Generator> eliminate_generator(const ir::Step& step) {
  return std::make_unique<EliminateGenerator>(step);
}

}  // namespace headrace::cuda

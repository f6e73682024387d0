#include "cuda/codegen/gemv.h"

#include <utility>

#include "cuda/codegen/formula_source.h"

namespace headrace::cuda {
namespace {

/// Beyond these rows tiles are faster: any, and Hopper's on large weights.
constexpr int kMostRowsAheadOfTiles = 4;
constexpr int kMostRowsAheadOfWgmma = 1;

// Float32 stays here beyond the rows at which tiles get faster, as it is not rounded here.
int most_chosen_rows(const ir::Step& step, const WeightLines& weights) {
  if (step.core.dtype() == DType::f32) return GemvGenerator::kMostRows;
  const int64_t bytes =
      weights.lines.element_count().sample() * static_cast<int64_t>(size_of(weights.lines.dtype()));
  return weights.in_feeding_order && bytes >= kLeastStreamedBytes ? kMostRowsAheadOfWgmma
                                                                  : kMostRowsAheadOfTiles;
}

/// A thread loads this many chunks of weights while the previous kernel still runs.
constexpr int kChunksPerThread = 6;
constexpr int kLargestTeam = 256;
constexpr int kBlockThreadsForWarpTeams = 128;

class DenseGemvGenerator final : public GemvGenerator {
 public:
  DenseGemvGenerator(const ir::Step& step, WeightLines weights, std::unique_ptr<Generator> tiled)
      : GemvGenerator(step, most_chosen_rows(step, weights), std::move(tiled)),
        weights_(std::move(weights)) {}

 private:
  Recipe generate_gemv(Gemv gemv, bool wide_index) const override {
    const ir::Operand& a = step().operands[0];
    const int64_t size_k = step().operands[1].layout.shape.front().sample();
    const int64_t chunks = size_k / chunk_elements(a.dtype());
    const int width = least_width(step());
    const int team = threads_sharing(chunks * width, kChunksPerThread, kWarpThreads, kLargestTeam);
    const int fewest_threads = team == kWarpThreads ? kBlockThreadsForWarpTeams : team;
    // The teams of a block share its norm.
    const int threads = gemv.inlines_norm ? kLargestTeam : fewest_threads;

    KernelSource source("gemv.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(a.dtype()))
            .constant("kTeam", team)
            .constant("kRows", gemv.rows)
            .constant("kColumns", step().core.dim(1).sample())
            .constant("kSizeK", size_k)
            .constant("kPitch", weights_.lines.dim(1).sample())
            .flag("kInFeedingOrder", weights_.in_feeding_order)
            .size("rows", step().core.dim(0))
            .pointer("weights", {.kind = MemoryRef::Kind::constant, .constant = weights_.lines},
                     a.dtype())
            .define(),
        define_gemv_rows(source, step(), gemv, threads), define_epilogue(source, step(), width)};
    const Dim blocks = ceil_div(weights_.lines.dim(0), threads / team * width);
    return std::move(source).finish("gemv", arguments, {blocks, threads});
  }

  WeightLines weights_;
};

}  // namespace

std::unique_ptr<Generator> with_gemv(const ir::Step& step, WeightLines weights,
                                     std::unique_ptr<Generator> tiled) {
  const DType dtype = step.operands[0].dtype();
  const bool suits = step.core.is<ir::MatMul>() && is_tiled_matmul(step) &&
                     !step.multiplies_e4m3() && !weights.lines.element_count().is(0) &&
                     is_vectorisable(step.operands[0].layout, chunk_elements(dtype));
  if (!suits) return tiled;
  return std::make_unique<DenseGemvGenerator>(step, std::move(weights), std::move(tiled));
}

}  // namespace headrace::cuda

#include "cuda/codegen/hopper_kernel.h"

#include <utility>

#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"

namespace headrace::cuda {

constexpr int64_t kMostE4m3Steps = 8;

Recipe finish_hopper_matmul(KernelSource&& source, const ir::Step& step, const HopperTile& tile,
                            const HopperProblem& problem, const std::string& rows,
                            const std::string& columns, int multiprocessors) {
  Wgmma wgmma = problem.wgmma;
  wgmma.columns = tile.columns;
  wgmma.is_e4m3 = step.multiplies_e4m3();
  const Dim& column_count = step.core.dim(-1);
  const std::vector arguments{
      Struct(source, "Problem")
          .type("T", operand_type(step))
          .constant("kStepsInOneSum", sums_in_stretches(step) ? kMostE4m3Steps : 0)
          .constant("kTileRows", tile.rows)
          .constant("kLoadedRows", tile.loaded_rows())
          .constant("kTileColumns", tile.columns)
          .constant("kStages", tile.stages)
          .constant("kCooperative", tile.cooperative)
          .constant("kPingPong", tile.ping_pong)
          .constant("kMulticast", tile.multicast)
          .constant("kSplitK", tile.split_k)
          .flag("kBatched", !problem.batches.is(1))
          .flag("kHasConstantWeights", problem.has_constant_weights)
          .size("batches", problem.batches)
          .size("rows", problem.rows)
          .size("columns", column_count)
          .size("steps", problem.steps)
          .member(wgmma_method("multiply", wgmma))
          .define(),
      rows, columns,
      define_epilogue(source, step, width_dividing(column_count, full_width(wgmma.dtype)))};

  // Blocks are persistent, and walk over the tiles, unless they split K.
  const Dim tiles = problem.batches * ceil_div(problem.rows, tile.rows * tile.multicast) *
                    ceil_div(column_count, tile.columns);
  const int resident_clusters = multiprocessors * tile.blocks_per_multiprocessor / tile.multicast;
  const Dim clusters = tile.split_k > 1 ? tiles : min(tiles, resident_clusters);
  const int cluster_blocks = tile.split_k * tile.multicast;
  return std::move(source).finish("wgmma_matmul", arguments,
                                  {.blocks = clusters * cluster_blocks,
                                   .threads = tile.threads(),
                                   .shared_bytes = tile.shared_bytes(),
                                   .blocks_per_multiprocessor = tile.blocks_per_multiprocessor,
                                   .cluster_blocks = cluster_blocks});
}

bool sums_in_stretches(const ir::Step& step) {
  return step.multiplies_e4m3() &&
         !provably_at_most(step.core.input(0).dim(1), kMostE4m3Steps * kStepBytes);
}

int additions_in(const ir::Formula& epilogue) {
  constexpr int kSpecialFunctionAdditions = 9, kQuantizeAdditions = 6;
  int additions = 0;
  for (const ir::Instruction& instruction : epilogue.instructions) {
    if (instruction.kind != ir::Instruction::Kind::map) continue;
    if (instruction.op == ir::MapOp::quantize) {
      additions += kQuantizeAdditions;
    } else {
      const bool is_special = needs_floats(instruction.op) && instruction.op != ir::MapOp::round;
      additions += is_special ? kSpecialFunctionAdditions : 1;
    }
  }
  return additions;
}

}  // namespace headrace::cuda

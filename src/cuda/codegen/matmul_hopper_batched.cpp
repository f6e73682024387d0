// Matmuls on Hopper's TMA and wgmma whose operands are read where they lie: two inputs, batched,
// and either of them transposed.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/batched_map.h"
#include "cuda/codegen/hopper_kernel.h"

namespace headrace::cuda {
namespace {

constexpr int kPanelLines = 64;
/// Below this in any size, TMA would mostly fill in zeros.
constexpr int64_t kLeastSize = 48;

/// An operand with its dense axis last.
struct Stored {
  ir::Operand operand;
  bool is_swapped;     ///< From how the step has it.
  bool is_transposed;  ///< Whether that axis is not K.

  Stored(const ir::Step& step, int index)
      : operand(step.operands[index]),
        is_swapped(!operand.layout.strides.back().is(1)),
        is_transposed(is_swapped == (index == 0)) {
    if (is_swapped) operand.layout = transposed(operand.layout);
  }

  /// wgmma transposes only half types.
  bool may_suit() const {
    return may_suit_tma(operand.layout) && (!is_transposed || is_half(operand.dtype()));
  }

  bool suits(const ir::ConcreteLayout& sized) const {
    return is_tma_addressable(is_swapped ? transposed(sized) : sized, operand.dtype()) &&
           std::min(sized.shape.back(), sized.shape.end()[-2]) >= kLeastSize;
  }
};

class BatchedMatMulGenerator final : public Generator {
 public:
  BatchedMatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        mma_(mma_matmul_generator(step, options)),
        multiprocessors_(options.architecture.multiprocessors),
        a_(step, 0),
        b_(step, 1),
        step_elements_(kStepBytes / static_cast<int64_t>(size_of(step.core.dtype()))) {}

  Variant default_variant() const override { return mma_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    if (!is_addressable(planned)) return mma_->choose_variant(planned);
    const int64_t rows = planned.core_shape.end()[-2];
    const int64_t columns = planned.core_shape.back();
    const MatMulSize size{.rows = rows,
                          .columns = columns,
                          .steps = steps(planned),
                          .epilogue_additions = additions_in(step_.epilogue),
                          .batches = count_elements(planned.core_shape) / rows / columns};
    return fastest_tile(size, multiprocessors_,
                        [&](const HopperTile& tile) { return suits(tile, planned); });
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants = mma_->candidates(planned);
    for (const HopperTile& tile : hopper_tiles()) {
      if (is_addressable(planned) && suits(tile, planned)) variants.emplace_back(tile);
    }
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto tile = variant.as<HopperTile>();
    if (!tile) return mma_->generate(variant, wide_index);
    KernelSource source("matmul_hopper.cuh", wide_index);
    const std::string rows = define_lines(source, "MapOfA", a_, tile->rows, /*multicast=*/1);
    const std::string columns = define_lines(source, "MapOfB", b_, tile->columns, tile->multicast);
    const HopperProblem problem{
        .wgmma = {.dtype = step_.core.dtype(),
                  .columns = tile->columns,
                  .a_is_transposed = a_.is_transposed,
                  .b_is_transposed = b_.is_transposed},
        .batches = product(std::span(step_.core.shape()).first(step_.core.rank() - 2)),
        .rows = step_.core.dim(-2),
        .steps = ceil_div(step_.core.input(0).dim(-1), step_elements_),
        .has_constant_weights = false};
    return {finish_hopper_matmul(std::move(source), step_, *tile, problem, rows, columns,
                                 multiprocessors_)};
  }

 private:
  bool is_addressable(const plan::PlannedStep& planned) const {
    return a_.suits(planned.operands[0]) && b_.suits(planned.operands[1]);
  }

  int64_t steps(const plan::PlannedStep& planned) const {
    return ceil_div(planned.operands[0].shape.back(), step_elements_);
  }

  bool suits(const HopperTile& tile, const plan::PlannedStep& planned) const {
    return tile.split_k <= steps(planned) && (!b_.is_transposed || tile.columns % kPanelLines == 0);
  }

  std::string define_lines(KernelSource& source, const char* name, const Stored& stored, int lines,
                           int multicast) const {
    const int box_lines = (stored.is_transposed ? kPanelLines : lines) / multicast;
    const Dim inner_batches = step_.core.rank() > 2 ? step_.core.dim(-3) : 1;
    const std::string map = define_batched_map(source, name, stored.operand, box_lines);
    return text("BatchedLines<{}, {}, {}, {}>{{{}.map(), {}}}", name, lines, multicast,
                stored.is_transposed, map, source.size(inner_batches));
  }

  const ir::Step& step_;
  std::unique_ptr<Generator> mma_;
  int multiprocessors_;
  Stored a_;
  Stored b_;
  int64_t step_elements_;
};

}  // namespace

std::unique_ptr<Generator> hopper_batched_matmul_generator(const ir::Step& step,
                                                           const GeneratorOptions& options) {
  if (step.multiplies_int8() || !Stored(step, 0).may_suit() || !Stored(step, 1).may_suit())
    return nullptr;
  return std::make_unique<BatchedMatMulGenerator>(step, options);
}

}  // namespace headrace::cuda

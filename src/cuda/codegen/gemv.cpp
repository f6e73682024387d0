#include <algorithm>
#include <bit>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/gemv.h"
#include "gpu/formula_source.h"

namespace headrace::cuda {
namespace {

class FewDenseRows final : public FewRowsGenerator {
 public:
  // Float32 stays here beyond the rows at which tiles get faster, as it is not rounded here.
  FewDenseRows(const ir::Step& step, WeightLines weights, std::unique_ptr<Generator> tiled)
      : FewRowsGenerator(step.core.dtype() == DType::f32 ? kMostRows : 4, std::move(tiled)),
        step_(step),
        weights_(std::move(weights)) {}

 private:
  Recipe generate_for(int rows, bool wide_index) const override {
    const ir::Operand& a = step_.operands[0];
    const int64_t depth = step_.operands[1].layout.shape.front().sample();
    const auto chunks = static_cast<uint64_t>(depth / chunk_elements(a.dtype()));
    const auto team =
        static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(ceil_div(chunks, 6)), 32, 256));
    const int threads = team == 32 ? 128 : team;

    KernelSource source("gemv.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(a.dtype()))
            .constant("kTeam", team)
            .constant("kRows", rows)
            .constant("kColumns", step_.core.dim(1).sample())
            .constant("kDepth", depth)
            .constant("kPitch", weights_.lines.dim(1).sample())
            .flag("kInFeedingOrder", weights_.in_feeding_order)
            .size("rows", step_.core.dim(0))
            .size("row_stride", a.layout.strides[0])
            .pointer("input", memory_of(a), a.dtype())
            .pointer("weights", {.kind = MemoryRef::Kind::constant, .constant = weights_.lines},
                     a.dtype())
            .define(),
        define_epilogue(source, step_, 1)};
    const Dim blocks = ceil_div(weights_.lines.dim(0), threads / team);
    return std::move(source).finish("few_rows_product", arguments, {blocks, threads});
  }

  const ir::Step& step_;
  WeightLines weights_;
};

}  // namespace

std::unique_ptr<Generator> with_few_rows(const ir::Step& step, WeightLines weights,
                                         std::unique_ptr<Generator> tiled) {
  const DType dtype = step.operands[0].dtype();
  const bool suits = step.core.is<ir::MatMul>() && is_tiled_product(step) &&
                     !weights.lines.element_count().is(0) &&
                     is_vectorisable(step.operands[0].layout, chunk_elements(dtype));
  if (!suits) return tiled;
  return std::make_unique<FewDenseRows>(step, std::move(weights), std::move(tiled));
}

}  // namespace headrace::cuda

#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/formula_source.h"
#include "cuda/generator.h"

namespace headrace::cuda {
namespace {

class FewRowsGenerator final : public Generator {
 public:
  FewRowsGenerator(const ir::Step& step, WeightLines weights, std::unique_ptr<Generator> tiled)
      : step_(step), weights_(std::move(weights)), tiled_(std::move(tiled)) {}

  // Float32 stays here beyond the rows at which tiles get faster, as it is not rounded here.
  int choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t rows = planned.core_shape.front();
    return rows <= (is_half(step_.core.dtype()) ? 4 : kMostRows) ? variant_for(rows)
                                                                 : tiled_->choose_variant(planned);
  }

  std::vector<int> candidates(const plan::PlannedStep& planned) const override {
    std::vector<int> variants = tiled_->candidates(planned);
    if (planned.core_shape.front() <= kMostRows)
      variants.push_back(variant_for(planned.core_shape.front()));
    return variants;
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    if (variant < kFirstVariant) return tiled_->generate(variant, wide_index);
    const ir::Operand& a = step_.operands[0];
    const int64_t depth = step_.operands[1].layout.shape.front().sample();
    const auto chunks = static_cast<uint64_t>(depth / full_width(a.dtype()));
    const auto team =
        static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(ceil_div(chunks, 6)), 32, 256));
    const int threads = team == 32 ? 128 : team;

    KernelSource source("product_few_rows.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .type("T", type_name(a.dtype()))
            .constant("kTeam", team)
            .constant("kRows", variant - kFirstVariant)
            .constant("kColumns", step_.core.dim(1).sample())
            .constant("kDepth", depth)
            .constant("kPitch", weights_.lines.dim(1).sample())
            .flag("kInFeedingOrder", weights_.in_feeding_order)
            .size("rows", step_.core.dim(0))
            .size("row_stride", a.layout.strides[0])
            .pointer("input", place_of(a), a.dtype())
            .pointer("weights", {.kind = Place::Kind::constant, .constant = weights_.lines},
                     a.dtype())
            .define(),
        define_epilogue(source, step_, 1)};
    const Dim blocks = ceil_div(weights_.lines.dim(0), threads / team);
    return {std::move(source).finish("few_rows_product", arguments, {blocks, threads})};
  }

 private:
  static constexpr int kMostRows = 8;
  static constexpr int kFirstVariant = 100;  ///< Above those of the tiled kernels.

  static int variant_for(int64_t rows) {
    return kFirstVariant + static_cast<int>(std::bit_ceil(static_cast<uint64_t>(rows)));
  }

  const ir::Step& step_;
  WeightLines weights_;
  std::unique_ptr<Generator> tiled_;
};

}  // namespace

std::unique_ptr<Generator> with_few_rows(const ir::Step& step, WeightLines weights,
                                         std::unique_ptr<Generator> tiled) {
  const DType dtype = step.core.dtype();
  const bool suits = step.core.is<ir::MatMul>() && accumulation_type(dtype) == DType::f32 &&
                     !weights.lines.element_count().is(0) &&
                     is_vectorisable(step.operands[0].layout, full_width(dtype));
  if (!suits) return tiled;
  return std::make_unique<FewRowsGenerator>(step, std::move(weights), std::move(tiled));
}

}  // namespace headrace::cuda

#pragma once

#include <memory>
#include <vector>

#include "gpu/sequence.h"
#include "gpu/variant_table.h"

namespace headrace::gpu {

/// The kernels of one Program. Weights are uploaded at once; each variant is compiled when a Plan
/// first needs it.
class GpuExecutable final : public plan::Executable {
 public:
  /// `program`, `model` and `toolchain` outlive it.
  GpuExecutable(const ir::Program& program, const ModelResources& model, const Toolchain& toolchain,
                const plan::CostModel& costs, ChoiceOverrides overrides = {});

  // Both return a `Sequence`.
  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override;
  std::unique_ptr<plan::Prepared> prepare_with_stand_bys(const plan::Plan& plan) const override;

  size_t derived_bytes() const override { return loader_.weights()->derived_bytes(); }

 private:
  std::unique_ptr<Sequence> sequence_of(const plan::Plan& plan, plan::Haste haste) const;
  void add_launches(const plan::Plan& plan, const std::vector<const LoadedVariant*>& variants,
                    Sequence& sequence) const;

  const ir::Program& program_;
  const plan::CostModel costs_;
  mutable RecipeLoader loader_;
  mutable VariantTable variants_;
};

}  // namespace headrace::gpu

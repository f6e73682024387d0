#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gpu/generator.h"
#include "gpu/model_resources.h"
#include "gpu/sequence.h"
#include "plan/weight_store.h"

namespace headrace::gpu {

/// How a back end turns steps into code, with the options of one model. Any thread may use it.
class Toolchain : public plan::Interface {
 public:
  /// `step` outlives the result.
  virtual std::unique_ptr<Generator> generator_for(const ir::Step& step) const = 0;

  /// Compiles the recipe unless a cache has it.
  virtual CodeHandle load(const Recipe& recipe) const = 0;
};

/// Overrides what the sizes would choose for each step, for tests and tuning.
struct ChoiceOverrides {
  std::function<Variant(const Generator&, const plan::PlannedStep&)> variant = nullptr;
  bool wide_index = false;  ///< Index with 64 bits, however small the tensors.
};

/// The kernels of one Program. Weights are uploaded at once; each variant is compiled when a Plan
/// first needs it.
class GpuExecutable final : public plan::Executable {
 public:
  /// `program`, `model` and `toolchain` outlive it.
  GpuExecutable(const ir::Program& program, const ModelResources& model, const Toolchain& toolchain,
                const plan::CostModel& costs, ChoiceOverrides overrides = {});

  /// Returns a `Sequence`.
  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override;

  size_t derived_bytes() const override { return weights_->derived_bytes(); }

 private:
  struct LoadedSite {
    std::string origin;
    Word extent;
  };
  /// A recipe with its code loaded and its constants uploaded.
  struct LoadedRecipe {
    Kernel kernel;
    Word blocks;
    Word workspace_bytes;
    std::vector<LoadedSite> sites;
  };
  using LoadedVariant = std::vector<LoadedRecipe>;
  struct Choice {
    Variant variant;
    bool wide_index;

    friend bool operator==(const Choice&, const Choice&) = default;
  };

  std::vector<Choice> choose(const plan::Plan& plan) const;
  std::vector<const LoadedVariant*> variants_for(const plan::Plan& plan) const;
  const LoadedVariant* find(int step, const Choice& choice) const;
  void add_launches(const plan::Plan& plan, const std::vector<const LoadedVariant*>& variants,
                    Sequence& sequence) const;
  LoadedRecipe load(const Recipe& recipe) const;
  Address upload(const MemoryRef& place) const;
  Word word_for(const Dim& dim) const;
  Word word_for(const MemoryRef& place) const;
  std::vector<int64_t> evaluate_sizes(SymbolValues symbols) const;

  const ir::Program& program_;
  const ModelResources& model_;
  const std::shared_ptr<plan::WeightStore> weights_ =
      std::make_shared<plan::WeightStore>(model_.weights);
  const Toolchain& toolchain_;
  const plan::CostModel costs_;
  const ChoiceOverrides overrides_;
  std::vector<std::unique_ptr<Generator>> generators_;  ///< By step.
  mutable std::mutex mutex_;
  mutable std::vector<std::list<std::pair<Choice, LoadedVariant>>> loaded_;  ///< By step.
  const std::shared_ptr<std::set<CodeHandle>> code_ = std::make_shared<std::set<CodeHandle>>();
  /// Each size that any kernel needs, once.
  mutable std::vector<Dim> sizes_{0};
  mutable std::unordered_map<Key, int> size_numbers_;
};

}  // namespace headrace::gpu

#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu/recipe_loader.h"
#include "gpu/toolchain.h"

namespace headrace::gpu {

/// Overrides what the sizes would choose for each step, for tests and tuning.
struct ChoiceOverrides {
  std::function<Variant(const Generator&, const plan::PlannedStep&)> variant = nullptr;
  bool wide_index = false;  ///< Index with 64 bits, however small the tensors.
};

using LoadedVariant = std::vector<LoadedRecipe>;
using Compilations = std::vector<std::shared_ptr<Compilation>>;

/// The kernels for one Plan.
struct Selection {
  /// For each step. One that a later step inlines has no recipes.
  std::vector<const LoadedVariant*> variants;
  /// Of the better variants, in whose place some steps have stand-bys.
  Compilations awaited;
};

/// The variants of a Program's steps that Plans have chosen, loaded or on their way through the
/// compiler. Any thread may use it, and none holds a lock while it compiles.
class VariantTable {
 public:
  /// Uploads the weights. All but `overrides` outlive it.
  VariantTable(const ir::Program& program, const Toolchain& toolchain, RecipeLoader& loader,
               ChoiceOverrides overrides);

  /// With `Haste::stand_by`, a variant that needs the compiler is left to another thread, if the
  /// step has one loaded that is right for these sizes too.
  Selection select(const plan::Plan& plan, plan::Haste haste);

 private:
  struct Choice {
    Variant variant;
    bool wide_index;

    friend bool operator==(const Choice&, const Choice&) = default;
  };
  struct Loaded {
    Choice choice;
    LoadedVariant recipes;
  };
  struct Compiling {
    Choice choice;
    Compilations compilations;
  };
  struct StepVariants {
    std::unique_ptr<Generator> generator;
    std::list<Loaded> loaded;
    std::list<Compiling> compiling;
  };

  std::vector<Choice> choose(const plan::Plan& plan) const;
  std::vector<bool> inlined_steps(const plan::Plan& plan, const std::vector<Choice>& choices) const;
  const Loaded& obtain(const plan::PlannedStep& planned, const Choice& choice, plan::Haste haste,
                       Compilations& awaited);
  Compilations start_compiling(StepVariants& step, const Choice& choice);
  const Loaded& load(StepVariants& step, const Choice& choice);

  // With the lock held.
  static const Loaded* find(const StepVariants& step, const Choice& choice);
  static const Loaded* find_stand_by(const StepVariants& step, const plan::PlannedStep& planned,
                                     bool wide_index);

  const ir::Program& program_;
  const Toolchain& toolchain_;
  RecipeLoader& loader_;
  const ChoiceOverrides overrides_;
  const LoadedVariant no_recipes_;
  std::mutex mutex_;
  std::vector<StepVariants> steps_;
};

}  // namespace headrace::gpu

// From a step to its kernels. A step may have several variants, of which the sizes of a call
// choose one; each variant is right for all sizes unless its generator says otherwise.
#pragma once

#include <algorithm>
#include <concepts>
#include <vector>

#include "gpu/recipe.h"
#include "gpu/variant.h"
#include "plan/backend.h"

namespace headrace::gpu {

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

/// What the passes turn into operands and formulas, so that it is never the core of a step.
template <class P>
concept NeverAStep = OneOf<P, ir::Input, ir::Constant, ir::Sizes, ir::Iota, ir::Gather, ir::Reshape,
                           ir::Permute, ir::Slice, ir::Broadcast>;

struct GeneratorOptions {
  Architecture architecture;
  bool use_tf32 = true;
  bool deterministic = false;
};

class Generator : public plan::Interface {
 public:
  /// One that needs no sizes to choose. It reads the same constants as those usually chosen.
  virtual Variant default_variant() const { return OnlyVariant{}; }

  /// This must be cheap, and depend on nothing but the sizes.
  virtual Variant choose_variant(const plan::PlannedStep& /*planned*/) const {
    return default_variant();
  }

  /// The variants that are right for these sizes, for tests and for tuning the choice.
  virtual std::vector<Variant> candidates(const plan::PlannedStep& planned) const {
    return {choose_variant(planned)};
  }

  /// Whether a variant that other sizes have chosen can stand in at these.
  virtual bool is_right_for(const Variant& variant, const plan::PlannedStep& planned) const {
    return std::ranges::count(candidates(planned), variant) > 0;
  }

  /// Whether the variant also does the work of all the step's `producers`.
  virtual bool inlines_producers(const Variant& /*variant*/) const { return false; }

  /// The kernels to launch, in order. `wide_index` is for tensors of 2^31 elements or more.
  virtual std::vector<Recipe> generate(const Variant& variant, bool wide_index) const = 0;
};

}  // namespace headrace::gpu

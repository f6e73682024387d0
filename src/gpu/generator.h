// From a step to its kernels. A step may have several variants, of which the sizes of a call
// choose one; each variant is right for all sizes unless its generator says otherwise.
// Variant 0 always exists, and reads the same constants as those usually chosen.
#pragma once

#include <vector>

#include "gpu/recipe.h"
#include "plan/backend.h"

namespace headrace::gpu {

struct GeneratorOptions {
  Architecture architecture;
  bool use_tf32 = true;
  bool deterministic = false;
};

class Generator : public plan::Interface {
 public:
  virtual int choose_variant(const plan::PlannedStep& /*planned*/) const { return 0; }

  /// The variants that are right for these sizes, for tests and for tuning the choice.
  virtual std::vector<int> candidates(const plan::PlannedStep& planned) const {
    return {choose_variant(planned)};
  }

  /// The kernels to launch, in order. `wide_index` is for tensors of 2^31 elements or more.
  virtual std::vector<Recipe> generate(int variant, bool wide_index) const = 0;
};

}  // namespace headrace::gpu

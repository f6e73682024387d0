#pragma once

#include <memory>

#include "gpu/compilation.h"
#include "gpu/generator.h"
#include "gpu/kernel.h"

namespace headrace::gpu {

/// How a back end turns steps into code, with the options of one model. Any thread may use it.
class Toolchain : public plan::Interface {
 public:
  /// `step` outlives the result.
  virtual std::unique_ptr<Generator> generator_for(const ir::Step& step) const = 0;

  /// What `load` would have to wait for; null if a cache has the code.
  virtual std::shared_ptr<Compilation> compilation_for(const Recipe& recipe) const = 0;

  /// Compiles the recipe unless a cache has it.
  virtual CodeHandle load(const Recipe& recipe) const = 0;
};

}  // namespace headrace::gpu

// `ir::Append`, as a step of its own or as a part of an attention's.
#pragma once

#include <span>
#include <string>

#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"

namespace headrace::cuda {

struct AppendedCache {
  const ir::Operand& past;
  const ir::Operand& fresh;
  const ir::Operand& starts;
  const ir::Output& present;

  /// The elements that can always be moved at once.
  int chunk() const;
  /// As `AppendedHead` in kernels/updates.cuh takes it.
  std::string define(KernelSource& source, const char* name) const;
};

/// One kernel for up to two caches.
Recipe append_recipe(std::span<const AppendedCache> caches, const GeneratorOptions& options,
                     bool wide_index);

}  // namespace headrace::cuda

// Matmuls that the usual tiles do not suit.
#pragma once

#include <memory>

#include "cuda/codegen/generator.h"

namespace headrace::cuda {

/// For `Distances`, and for a `MatMul` of float64 or of one integer type.
std::unique_ptr<Generator> plain_matmul_generator(const ir::Step& step,
                                                  const GeneratorOptions& options);

/// Null unless the `MatMul` is of a batch of matrices that are known to be tiny.
std::unique_ptr<Generator> tiny_matmul_generator(const ir::Step& step);

/// `tiled`, with a variant that splits K over the whole GPU if the `MatMul` is deep enough for it.
std::unique_ptr<Generator> with_deep_split(const ir::Step& step, const GeneratorOptions& options,
                                           std::unique_ptr<Generator> tiled);

}  // namespace headrace::cuda

// Fused element-wise work as CUDA source. kernels/map.cuh describes what is generated.
#pragma once

#include <string>

#include "gpu/source.h"

namespace headrace::gpu {

/// How many elements of `dtype` fill the 16 bytes that a thread best moves at once, at most 8.
int full_width(DType dtype);

/// The largest power of two up to `limit` that is sure to divide `columns`.
int width_dividing(const Dim& columns, int limit);

/// The fewest adjacent results that an epilogue takes at once.
inline int least_width(const ir::Step& step) { return step.pairs_columns() ? 2 : 1; }

Dim row_count(const ir::Formula& formula);

// Each defines a struct, and returns an expression that makes it. `width` divides the columns.
std::string define_formula(KernelSource& source, std::string name, const ir::Step& step,
                           const ir::Formula& formula, int width);
std::string define_prologue(KernelSource& source, const ir::Step& step, int width);
std::string define_epilogue(KernelSource& source, const ir::Step& step, int width,
                            const std::string& name = "Epilogue");

}  // namespace headrace::gpu

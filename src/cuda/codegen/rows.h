#pragma once

#include "cuda/codegen/source.h"

namespace headrace::cuda {

/// A `Normalize` step as kernels/rows.cuh takes it, for `team` threads that hold `held` vectors.
Struct norm_problem(KernelSource& source, const char* name, const ir::Step& step, int team,
                    int held);

}  // namespace headrace::cuda

#pragma once

#include "gpu/source.h"

namespace headrace::cuda {

/// A `Normalize` step as kernels/rows.cuh takes it, for `team` threads that hold `held` vectors.
gpu::Struct norm_problem(gpu::KernelSource& source, const char* name, const ir::Step& step,
                         int team, int held);

}  // namespace headrace::cuda

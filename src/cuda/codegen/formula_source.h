// Fused element-wise work as CUDA source. kernels/map.cuh describes what is generated.
#pragma once

#include <string>

#include "cuda/codegen/source.h"

namespace headrace::cuda {

// Each defines a struct, and returns an expression that makes it. `width` divides the columns.
std::string define_formula(KernelSource& source, std::string name, const ir::Step& step,
                           const ir::Formula& formula, int width);
std::string define_prologue(KernelSource& source, const ir::Step& step, int width);
std::string define_epilogue(KernelSource& source, const ir::Step& step, int width,
                            const std::string& name = "Epilogue");

}  // namespace headrace::cuda

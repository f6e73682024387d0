#pragma once

#include <memory>

#include "cpu/kernel.h"

namespace headrace::cpu {

/// Whether a convolution has too few filters in a group for a GEMM, and suits the kernel for that.
bool is_narrow(const ir::Step& step);
Tensor narrow_weights(const ir::Step& step, plan::WeightStore& weights);
std::unique_ptr<Kernel> make_narrow(const Setup& setup);

}  // namespace headrace::cpu

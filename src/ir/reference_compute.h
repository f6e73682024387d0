#pragma once

#include <span>
#include <vector>

#include "ir/primitive.h"

namespace headrace::ir {

/// `run_primitive` for the primitives that do arithmetic.
Tensor compute_primitive(const Primitive& primitive, std::span<const Tensor> inputs, DType dtype,
                         const std::vector<int64_t>& shape, SymbolValues symbols);

}  // namespace headrace::ir

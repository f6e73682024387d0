// The reference loops of attention and its KV cache.
#pragma once

#include <span>
#include <vector>

#include "ir/primitive.h"

namespace headrace::ir {

/// All floats are float64.
void run_attention(const Attention& attention, std::span<const Tensor> inputs, const Tensor& result,
                   SymbolValues symbols);

/// `Append`, of any type.
Tensor appended(std::span<const Tensor> inputs, const std::vector<int64_t>& shape);

}  // namespace headrace::ir

// The reference loops of the primitives that carry a state through time. Floats are float64.
#pragma once

#include <span>

#include "ir/primitive.h"

namespace headrace::ir {

void run_recurrent(const Recurrent& recurrent, std::span<const Tensor> inputs,
                   const Tensor& result);

void run_linear_attention(const LinearAttention& attention, std::span<const Tensor> inputs,
                          const Tensor& result);

}  // namespace headrace::ir

// One plain loop for each primitive, accumulating in float64. These fold constants, serve rare
// types, and are what every pass and kernel is tested against.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

/// Runs one primitive, which is not an `Input`, on dense host tensors.
Tensor run_primitive(const Primitive& primitive, std::span<const Tensor> inputs, DType dtype,
                     const std::vector<int64_t>& shape, SymbolValues symbols);

/// Runs a whole graph. Results may share memory with the inputs, with constants and each other.
std::vector<Tensor> evaluate(std::span<const Value> outputs, std::span<const Tensor> inputs,
                             SymbolValues symbols);

/// The elements of a constant.
Tensor evaluate(const Value& constant);

/// Refuses what `evaluate` would: a few bytes of a model can spell a constant of any size.
void require_foldable(const Value& constant);

/// The error that every back end raises for a bad index. `origin` may be empty.
[[noreturn]] void index_out_of_range(std::string_view origin, int64_t index, int64_t size);

}  // namespace headrace::ir

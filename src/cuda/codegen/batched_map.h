// Matrices in a batch, as TMA reads them.
#pragma once

#include <string>

#include "cuda/codegen/source.h"

namespace headrace::cuda {

inline constexpr int64_t kTmaSizeLimit = 1
                                         << 30;  ///< Coordinates have 32 bits, and tiles overshoot.

/// Whether TMA can read `[batch..., lines, width]` with these strides, which may broadcast the
/// batch.
bool is_tma_addressable(const ir::ConcreteLayout& layout, DType dtype);

/// Whether any sizes could make it so: its lines are dense, and its batch has at most two axes.
bool may_suit_tma(const ir::Layout& layout);

/// A struct with `map()`, and `outer(i)` and `inner(i)` for the coordinates of the batch's two
/// axes.
std::string define_batched_map(KernelSource& source, const char* name, const ir::Operand& operand,
                               int box_lines);

}  // namespace headrace::cuda

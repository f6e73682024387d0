// Matrices in a batch, as TMA reads them.
#pragma once

#include <string>
#include <utility>

#include "gpu/source.h"

namespace headrace::cuda {

inline constexpr int64_t kTmaSizeLimit = 1
                                         << 30;  ///< Coordinates have 32 bits, and tiles overshoot.

/// With its last two axes swapped.
template <class Layout>
Layout transposed(Layout layout) {
  std::swap(layout.shape.end()[-2], layout.shape.back());
  std::swap(layout.strides.end()[-2], layout.strides.back());
  return layout;
}

/// Whether TMA can read `[batch..., lines, width]` with these strides, which may broadcast the
/// batch.
bool is_tma_addressable(const ir::ConcreteLayout& layout, DType dtype);

/// Whether any sizes could make it so: its lines are dense, and its batch has at most two axes.
bool may_suit_tma(const ir::Layout& layout);

/// A struct with `map()`, and `outer(i)` and `inner(i)` for the coordinates of the batch's two
/// axes.
std::string define_batched_map(gpu::KernelSource& source, const char* name,
                               const ir::Operand& operand, int box_lines);

}  // namespace headrace::cuda

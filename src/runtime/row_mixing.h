#pragma once

#include <cstddef>
#include <span>

#include "headrace/session.h"
#include "lower/segment.h"

namespace headrace::runtime {

/// Follows the rows of a model's inputs through its first segment, at the sizes `symbols`. Those
/// at `row_symbols` are the inputs' first axes, and are equal.
RowMixing find_row_mixing(const lower::Segment& segment, SymbolValues symbols,
                          std::span<const size_t> row_symbols);

}  // namespace headrace::runtime

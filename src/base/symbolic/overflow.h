// A Dim's value wraps as int64 does, but proofs, bounds and quotients take it for an unbounded
// integer. The two agree on the sizes of real tensors. A model's own arithmetic on sizes, such as a
// hash of them, must be checked.
#pragma once

#include "base/symbolic/dim.h"

namespace headrace {

/// Whether, for these symbols, the terms of `dim` stay far from overflow.
bool stays_small(const Dim& dim, SymbolValues symbols);

/// `dim`, with a guard that it stays small; or else its value as an atom that no rule looks into.
Dim overflow_checked(const Dim& dim);

}  // namespace headrace

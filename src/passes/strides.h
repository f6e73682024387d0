// Which strides kernels take. `ir::Step` has the table that this follows.
#pragma once

#include "ir/layout.h"
#include "ir/target.h"
#include "passes/rewrite.h"

namespace headrace::passes {

/// Whether the kernel for `core` can read that operand where it lies.
bool reads_in_place(const Value& core, size_t operand, const ir::Layout& layout,
                    const ir::Target& target);

/// Whether kernels move elements of `dtype` about as fast with these strides as they would densely.
bool has_fast_rows(const ir::Layout& layout, DType dtype, const ir::Target& target);

}  // namespace headrace::passes

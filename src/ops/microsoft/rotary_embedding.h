#pragma once

#include "ops/vocabulary.h"

namespace headrace::ops {

/// RoPE of `x [B, H, S, D]`, by the rows of the tables that `positions [B or 1, S]` pick.
ir::Value rope_at(const ir::Value& x, const ir::Value& positions, const ir::Value& cos,
                  const ir::Value& sin, bool interleaved);

}  // namespace headrace::ops

// The parts of attention that ai.onnx and com.microsoft share.
#pragma once

#include <optional>

#include "ir/value.h"

namespace headrace::ops {

/// `[batch, length, heads * depth]` as `[batch, heads, length, depth]`, and back.
ir::Value split_heads(const ir::Value& x, const Dim& heads);
ir::Value join_heads(const ir::Value& x);

/// `q k^T * scale`, by default over the root of the depth. Heads of `k` may be shared.
ir::Value attention_scores(const ir::Value& q, const ir::Value& k, std::optional<double> scale);

/// `weights v`. Heads of `v` may be shared.
ir::Value weighted_values(const ir::Value& weights, const ir::Value& v);

}  // namespace headrace::ops

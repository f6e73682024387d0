// The parts of attention that ai.onnx and com.microsoft share.
#pragma once

#include <optional>

#include "ops/vocabulary.h"

namespace headrace::ops {

/// `[batch, length, heads * head_size]` as `[batch, heads, length, head_size]`, and back.
ir::Value split_heads(const ir::Value& x, const Dim& heads);
ir::Value join_heads(const ir::Value& x);

/// `q k^T * scale`, by default over the root of the head size. `k` may have fewer heads (GQA).
ir::Value attention_scores(const ir::Value& q, const ir::Value& k, std::optional<double> scale);

/// `cap * tanh(scores / cap)`, unless `cap` is not positive.
ir::Value soft_capped(const ir::Value& scores, double cap);

/// `scores`, with minus infinity in place of those that are not `visible`, whatever they were.
ir::Value only_visible(const ir::Value& scores, const ir::Value& visible);

/// `weights v`. Heads of `v` may be shared.
ir::Value weighted_values(const ir::Value& weights, const ir::Value& v);

/// com.microsoft's attribute "scale", where 0 asks for the default.
std::optional<double> stated_scale(const Node& node);

/// Turns pairs of the first elements of each head, one pair for each angle. All have four axes.
ir::Value apply_rope(const ir::Value& x, const ir::Value& cos, const ir::Value& sin,
                     bool interleaved);

}  // namespace headrace::ops

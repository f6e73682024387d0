// What the forms of linear attention in ai.onnx and com.microsoft share.
#pragma once

#include "ops/vocabulary.h"

namespace headrace::ops {

/// Each of the first five is `[batch, heads, tokens, size]`. The values' heads own the states; the
/// keys may have fewer heads, and the queries fewer or more.
struct LinearAttentionOperands {
  ir::Value q, k, v;
  ir::Value log_decay;  ///< One for a head, or for each element of a key; or no value.
  ir::Value rates;      ///< No value, unless the update follows the delta rule.
  ir::Value past;       ///< `[batch, heads, key_size, value_size]`; no value for zeros.
  bool keeps_states = false;
};

/// All float32.
struct LinearAttentionResults {
  ir::Value y;       ///< `[batch, tokens, heads, value_size]`
  ir::Value state;   ///< Shaped as the past.
  ir::Value states;  ///< `[tokens, batch, heads, key_size, value_size]`, if they are kept.
};

/// Reads the node's attributes `update_rule` and `scale`.
LinearAttentionResults linear_attention(const Node& node, const LinearAttentionOperands& operands);

/// From inputs of `[batch, tokens, heads * size]`, in the order of the operator LinearAttention.
LinearAttentionOperands split_into_heads(const Node& node, const Dim& key_heads,
                                         const Dim& value_heads);

}  // namespace headrace::ops

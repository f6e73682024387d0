// What GroupQueryAttention shares with its paged form.
#pragma once

#include <string_view>

#include "ops/vocabulary.h"

namespace headrace::ops {

/// `[batch, heads, length, head_size]` each.
struct Projections {
  ir::Value q, k, v;
};

/// From the first three inputs, or from one that holds them side by side.
Projections projections(const Node& node);

/// `x` with each head RMS-normalized, if the node has input `gain`.
ir::Value with_head_norm(const Node& node, const ir::Value& x, size_t gain,
                         std::string_view epsilon_name = "qk_norm_epsilon");

}  // namespace headrace::ops

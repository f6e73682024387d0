// Follows the tokens of a batch of sequences through a graph. Sizes alone cannot: a model may put
// the length before the batch, merge the two, or have another axis of the same size.
#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace headrace::passes {

/// The axes of a value that number the tokens. One axis may be both, as it is for a batch of 1.
struct TokenAxes {
  int batch;
  int length;
  bool is_length_major = false;  ///< The order within one axis that is both.

  bool are_merged() const { return batch == length; }
  bool contain(int axis) const { return axis == batch || axis == length; }
  friend bool operator==(const TokenAxes&, const TokenAxes&) = default;
};

struct TokenGrid {
  Dim batch;
  Dim length;

  /// For a shape that has the batch and the length as these axes.
  TokenAxes at(int batch_axis, int length_axis) const {
    return {batch.is(1) ? length_axis : batch_axis, length_axis};
  }
};

/// Where the tokens of operand `index` are in `value`; nowhere if `value` mixes or selects them.
/// Attention follows its queries.
std::optional<TokenAxes> follow_tokens(const Value& value, size_t index, TokenAxes axes,
                                       const TokenGrid& grid);

}  // namespace headrace::passes

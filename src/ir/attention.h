// What lowering, the passes and the back ends must agree on about `Attention`.
#pragma once

#include <cstdint>

#include "ir/value.h"

namespace headrace::ir {

Key key_of_attention(const Attention& attention);

/// Whether the primitive takes heads of this size.
bool is_attention_head_size(const Dim& size);

/// As `Append` describes it, with `length` rows.
Value append(const Value& past, const Value& fresh, const Value& starts, const Dim& length);

/// Whether each row of `bias` is minus infinity throughout, as a column. Zeroing a softmax's rows
/// by this is recognised as `Attention::ZeroRows::masked`.
Value wholly_masked_rows(const Value& bias);

/// A kernel may skip the keys that a causal mask hides if all values are finite, and the largest
/// magnitude in its queries times the largest in the keys is under this. Then no score overflows,
/// and every hidden key's weight is exactly zero.
double skipping_limit(const Attention& attention, int64_t head_size);

}  // namespace headrace::ir

// Attention whose memory is one matrix for each head, updated by each token.
#include <array>
#include <cmath>

#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

/// Input `index` as float32 `[B, heads, T, head_size]`, with the query's batch and length.
Value by_head(const Node& node, size_t index, std::string_view name, const Dim& heads) {
  const Value &x = node.input(index), &query = node.input(0);
  require_rank(x, name, 3, 3);
  require_shape(x, name, {query.dim(0), query.dim(1), x.dim(2)});
  return split_heads(cast(x, DType::f32), heads);
}

void require_input_only_if(bool needed, const Node& node, size_t index, std::string_view name) {
  if (node.has_input(index) == needed) return;
  fail(ErrorKind::invalid_model, "this update_rule {} {}", needed ? "needs" : "takes no", name);
}

Values lower_linear_attention(const Node& node) {
  const std::string_view rule =
      node.choice_attr("update_rule", {"gated_delta", "linear", "gated", "delta"});
  require_input_only_if(rule.starts_with("gated"), node, 4, "decay");
  require_input_only_if(rule.ends_with("delta"), node, 5, "beta");
  const int64_t query_heads = node.count_attr("q_num_heads");
  const int64_t key_heads = node.count_attr("kv_num_heads");
  const int64_t heads =
      node.int_attr("v_num_heads", 0) != 0 ? node.count_attr("v_num_heads") : key_heads;
  const Dim group = divide_evenly(query_heads, key_heads, "q_num_heads");
  const Dim copies = divide_evenly(heads, key_heads, "v_num_heads");
  if (group != 1 && copies != 1) {
    fail(ErrorKind::invalid_model, "with v_num_heads, q_num_heads must equal kv_num_heads");
  }

  const Value q = repeat(by_head(node, 0, "query", query_heads), 1, copies);
  const Value v = by_head(node, 2, "value", heads);
  const Value past = node.optional_input(3);
  const Dim& batch = q.dim(0);
  const Dim& tokens = q.dim(2);
  const Dim& width = v.dim(3);
  const Dim head_size = q.dim(3).specialize();
  const Shape by_key{batch, heads, tokens, head_size}, state{batch, heads, head_size, width};
  const Value k = repeat(by_head(node, 1, "key", key_heads), 1, copies);
  require_shape(k, "key, split into heads,", by_key);
  if (past) require_shape(past, "past_state", state);
  if (head_size < 1) fail(ErrorKind::invalid_argument, "the keys have no elements");

  const Value decay = node.has_input(4) ? exp(by_head(node, 4, "decay", heads)) : like(q, 1);
  Values inputs{move_axis(split_axis(q, 1, {heads, group}), 2, 3), k, broadcast_to(decay, by_key),
                v, past ? cast(past, DType::f32) : filled(state, 0, DType::f32)};
  if (node.has_input(5)) {
    const Value rates = by_head(node, 5, "beta", node.input(5).dim(-1));
    inputs.push_back(broadcast_to(squeeze(rates, 3), {batch, heads, tokens}));
  }
  const bool keeps_states = node.wants_output(2);
  const Dim outputs = tokens * group;
  const Dim kept = keeps_states ? tokens : 0;
  const Value all = ir::apply(ir::LinearAttention{keeps_states}, inputs, DType::f32,
                              {batch, heads, outputs + (kept + 1) * head_size, width});

  const double stated = node.float_attr("scale", 0);
  const Value y = split_axis(slice(all, 2, 0, outputs), 2, {tokens, group}) *
                  (stated != 0 ? stated : 1 / std::sqrt(head_size.sample()));
  const Value states =
      split_axis(slice(all, 2, outputs + head_size, kept * head_size), 2, {kept, head_size});
  const DType dtype = node.input(0).dtype();
  const DType state_type = past ? past.dtype() : dtype;
  return {cast(merge_axes(move_axis(y, 2, 1), 2, 5), dtype),
          cast(slice(all, 2, outputs, head_size), state_type),
          cast(move_axis(states, 2, 1), state_type)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"LinearAttention", lower_linear_attention, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
});

}  // namespace

std::span<const Operator> linear_attention_operators() { return kOperators; }

}  // namespace headrace::ops

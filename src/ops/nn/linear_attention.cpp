// Attention whose memory is one matrix for each head, updated by each token.
#include "ops/nn/linear_attention.h"

#include <array>
#include <cmath>

#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

void require_only_if(bool needed, const Value& operand, std::string_view name) {
  if (bool(operand) == needed) return;
  fail(ErrorKind::invalid_model, "this update_rule {} {}", needed ? "needs" : "takes no", name);
}

Values lower_linear_attention(const Node& node) {
  const int64_t key_heads = node.count_attr("kv_num_heads");
  const int64_t heads =
      node.int_attr("v_num_heads", 0) != 0 ? node.count_attr("v_num_heads") : key_heads;
  const Dim group = divide_evenly(node.count_attr("q_num_heads"), key_heads, "q_num_heads");
  if (group != 1 && heads != key_heads)
    fail(ErrorKind::invalid_model, "with v_num_heads, q_num_heads must equal kv_num_heads");
  LinearAttentionOperands operands = split_into_heads(node, key_heads, heads);
  operands.keeps_states = node.wants_output(2);
  const LinearAttentionResults results = linear_attention(node, operands);
  const DType dtype = node.input(0).dtype();
  const DType state_type = operands.past ? operands.past.dtype() : dtype;
  return {cast(merge_axes(results.y, 2, 4), dtype), cast(results.state, state_type),
          cast(move_axis(results.states, 0, 1), state_type)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"LinearAttention", lower_linear_attention, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
});

}  // namespace

LinearAttentionOperands split_into_heads(const Node& node, const Dim& key_heads,
                                         const Dim& value_heads) {
  const auto by_head = [&](size_t index, std::string_view name, const Dim& heads) {
    const Value &x = node.input(index), &query = node.input(0);
    require_rank(x, name, 3, 3);
    require_shape(x, name, {query.dim(0), query.dim(1), x.dim(2)});
    return split_heads(cast(x, DType::f32), heads);
  };
  if (node.has_input(5)) require_rank(node.input(5), "beta", 3, 3);
  return {.q = by_head(0, "query", node.count_attr("q_num_heads")),
          .k = by_head(1, "key", key_heads),
          .v = by_head(2, "value", value_heads),
          .log_decay = node.has_input(4) ? by_head(4, "decay", value_heads) : Value(),
          .rates = node.has_input(5) ? by_head(5, "beta", node.input(5).dim(-1)) : Value(),
          .past = node.optional_input(3)};
}

LinearAttentionResults linear_attention(const Node& node, const LinearAttentionOperands& operands) {
  const std::string_view rule =
      node.choice_attr("update_rule", {"gated_delta", "linear", "gated", "delta"});
  require_only_if(rule.starts_with("gated"), operands.log_decay, "decay");
  require_only_if(rule.ends_with("delta"), operands.rates, "beta");
  const Value v = cast(operands.v, DType::f32);
  const Dim& heads = v.dim(1);
  const auto for_each_head = [&](const Value& x) {
    return repeat(cast(x, DType::f32), 1, divide_evenly(heads, x.dim(1), "the values' heads"));
  };
  const Value q =
      operands.q.dim(1) < heads ? for_each_head(operands.q) : cast(operands.q, DType::f32);
  const Value k = for_each_head(operands.k);
  const Dim group = divide_evenly(q.dim(1), heads, "the queries' heads");
  const Dim& batch = q.dim(0);
  const Dim& tokens = q.dim(2);
  const Dim& width = v.dim(3);
  const Dim head_size = q.dim(3).specialize();
  const Shape by_key{batch, heads, tokens, head_size};
  const Shape state{batch, heads, head_size, width};
  require_shape(k, "key, split into heads,", by_key);
  require_shape(v, "value, split into heads,", {batch, heads, tokens, width});
  if (operands.past) require_shape(operands.past, "past_state", state);
  if (head_size < 1) fail(ErrorKind::invalid_argument, "the keys have no elements");

  const Value decay = operands.log_decay ? exp(cast(operands.log_decay, DType::f32)) : like(q, 1);
  Values inputs{move_axis(split_axis(q, 1, {heads, group}), 2, 3), k, broadcast_to(decay, by_key),
                v, operands.past ? cast(operands.past, DType::f32) : filled(state, 0, DType::f32)};
  if (operands.rates) {
    const Value rates = squeeze(cast(operands.rates, DType::f32), 3);
    inputs.push_back(broadcast_to(rates, {batch, heads, tokens}));
  }
  const Dim outputs = tokens * group;
  const Dim kept = operands.keeps_states ? tokens : 0;
  const Value all = ir::apply(ir::LinearAttention{operands.keeps_states}, inputs, DType::f32,
                              {batch, heads, outputs + (kept + 1) * head_size, width});

  const double stated = node.float_attr("scale", 0);
  const Value y = split_axis(slice(all, 2, 0, outputs), 2, {tokens, group}) *
                  (stated != 0 ? stated : 1 / std::sqrt(head_size.sample()));
  const Value states =
      split_axis(slice(all, 2, outputs + head_size, kept * head_size), 2, {kept, head_size});
  return {merge_axes(move_axis(y, 2, 1), 2, 4), slice(all, 2, outputs, head_size),
          move_axis(states, 2, 0)};
}

std::span<const Operator> linear_attention_operators() { return kOperators; }

}  // namespace headrace::ops

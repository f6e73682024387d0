// The layers that hybrid language models have in place of attention: short causal convolutions,
// linear attention and their gates. Each carries a state of fixed size from call to call.
#include <array>
#include <optional>

#include "ops/families.h"
#include "ops/microsoft/ragged_batch.h"
#include "ops/nn/attention.h"
#include "ops/nn/linear_attention.h"

namespace headrace::ops {
namespace {

/// How many of the latest tokens' states a speculative decoder keeps, on a first axis; or 0.
int64_t state_window(const Node& node) {
  return node.int_attr("state_window", 0) == 0 ? 0 : node.count_attr("state_window");
}

Value latest_state(const Node& node, const Value& past) {
  const int64_t window = state_window(node);
  if (!past || window == 0) return past;
  require_rank(past, "past_state", 4);
  if (past.dim(0) != window)
    fail(ErrorKind::invalid_argument, "past_state has shape {}, for a window of {}", past.shape(),
         window);
  return squeeze(slice(past, 0, window - 1, 1), 0);
}

/// The last `window` of the tokens' `states`, after zeros if there are fewer.
Value last_states(const Value& states, int64_t window) {
  const Dim kept = min(states.dim(0), Dim(window));
  return pad(slice(states, 0, states.dim(0) - kept, kept), 0, window - kept, 0, like(states, 0));
}

void require_no_state_updates(const Node& node) {
  if (node.int_attr("state_update_capacity", 0) != 0)
    fail(ErrorKind::unsupported, "state_update_capacity must be 0");
}

/// The convolution of `x [B, C, T]` and the state after it, as in ai.onnx.
Values causal_conv(const Node& node, const Value& x, const Value& bias, const Value& past) {
  require_no_state_updates(node);
  return lower_all_as("CausalConvWithState", node.with_inputs({x, node.input(1), bias, past}));
}

Values lower_causal_conv(const Node& node) {
  const bool is_plain = node.int_attr("ndim", 1) == 1 && node.int_attr("state_length", 0) == 0 &&
                        node.int_attr("state_channels_last", -1) == -1 &&
                        node.int_attr("input_channels", 0) == 0 &&
                        node.int_attr("input_channel_offset", 0) == 0;
  if (!is_plain)
    fail(ErrorKind::unsupported,
         "only one spatial axis, all channels and the usual state are supported");
  const Value& input = node.input(0);
  require_rank(input, "the input", 3);
  const bool is_channels_last = node.flag_attr("channels_last");
  const auto by_channel = [&](const Value& x) {
    if (!x || !is_channels_last) return x;
    require_rank(x, "past_state", 3);
    return transposed(merge_axes(x, 2, x.rank()));
  };
  const auto as_given = [&](const Value& x) {
    const Shape channels(input.shape().begin() + 2, input.shape().end());
    return is_channels_last ? split_axis(transposed(x), x.rank() - 1, channels) : x;
  };
  const Value x = by_channel(input);
  const Value past = by_channel(latest_state(node, node.optional_input(3)));
  const Values results = causal_conv(node, x, node.optional_input(2), past);
  const Value& state = results[1];
  if (state_window(node) == 0) return {as_given(results[0]), as_given(state)};

  const Value samples = ir::concat({past ? past : filled(state.shape(), 0, x.dtype()), x}, 2);
  const Value places = iota_along(0, 2, x.dim(2)) + ir::iota(state.dim(2)) + 1;
  const Value states = move_axis(take(samples, places, 2), 2, 0);
  return {as_given(results[0]), as_given(last_states(states, state_window(node)))};
}

Values lower_ragged_causal_conv(const Node& node) {
  require_rank(node.input(0), "the input", 2, 2);
  const RaggedBatch batch(node, node.input(2), node.input(0).dim(0));
  const Value x = transposed(batch.padded(node.input(0)));
  const Value& past = node.input(4);
  const Value y = causal_conv(node, x, node.optional_input(3), past).front();
  const Value places = with_rank(batch.lengths(), 3) + ir::iota(past.dim(2));
  return {batch.packed(transposed(y)), take_along(ir::concat({past, x}, 2), places, 2)};
}

Values lower_linear_attention(const Node& node) {
  require_rank(node.input(0), "query", 3, 3);
  require_rank(node.input(1), "key", 3, 3);
  const Dim key_size =
      divide_evenly(node.input(0).dim(2), node.count_attr("q_num_heads"), "the query");
  LinearAttentionOperands operands =
      split_into_heads(node, divide_evenly(node.input(1).dim(2), key_size, "the key"),
                       node.count_attr("kv_num_heads"));
  operands.past = latest_state(node, operands.past);
  const int64_t window = state_window(node);
  operands.keeps_states = window > 0;
  const LinearAttentionResults results = linear_attention(node, operands);
  const DType dtype = node.input(0).dtype();
  return {cast(merge_axes(results.y, 2, 4), dtype),
          cast(window > 0 ? last_states(results.states, window) : results.state,
               operands.past ? operands.past.dtype() : dtype)};
}

Value softplus(const Node& node, const Value& x) {
  return lower_as("Softplus", node.with_inputs({x}));
}

/// The inputs of GatedDeltaNet.
enum DeltaInput : uint8_t {
  kQuery,
  kKey,
  kValue,
  kOffsets,
  kDecay,
  kBeta,
  kState,
  kLogRate,
  kDecayBias
};

/// `[tokens, heads, size]` each, with the leading axes merged.
Values delta_projections(const Node& node) {
  const Value& query = node.input(kQuery);
  if (node.has_input(kKey)) {
    Values parts{query, node.input(kKey), node.input(kValue)};
    for (Value& part : parts) {
      require_rank(part, "an input", 3, 4);
      part = merge_axes(part, 0, part.rank() - 2);
    }
    return parts;
  }
  require_rank(query, "the packed input", 2, 3);
  const Value& state = node.input(kState);
  const Value all = as_matrix(query, query.rank() - 1);
  const Dim values = state.dim(1) * state.dim(2);
  const Dim heads =
      divide_evenly(checked_size(all.dim(1) - values), 2 * state.dim(3), "the packed keys");
  const Dim keys = heads * state.dim(3);
  return {split_axis(slice(all, 1, 0, keys), 1, {heads, state.dim(3)}),
          split_axis(slice(all, 1, keys, keys), 1, {heads, state.dim(3)}),
          split_axis(slice(all, 1, 2 * keys, values), 1, {state.dim(1), state.dim(2)})};
}

/// Input `index` as float32 of `rows` by what is left, or no value.
Value rows_of(const Node& node, size_t index, Shape rows) {
  if (!node.has_input(index)) return {};
  rows.push_back(divide_evenly(node.input(index).element_count(), product(rows), "a gate's size"));
  return reshape(cast(node.input(index), DType::f32), rows);
}

Value delta_log_decay(const Node& node, const Dim& tokens, const Dim& heads) {
  Value raw = rows_of(node, kDecay, {tokens, heads});
  const std::string_view kind =
      node.choice_attr("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  if (!raw || kind == "none") return raw;
  const Value biased = plus_optional(raw, rows_of(node, kDecayBias, {heads}));
  const Value rate = exp(reshape(cast(node.input(kLogRate), DType::f32), {heads, 1}));
  if (kind == "softplus" || kind == "qwen") return -rate * softplus(node, biased);
  return map(MapOp::sigmoid, {rate * biased}) * node.float_attr("gate_lower_bound", -5);
}

Values lower_gated_delta_net(const Node& node) {
  require_no_state_updates(node);
  const Value& query = node.input(kQuery);
  const Value state = node.optional_input(kState);
  if (state) require_rank(state, "initial_state", 4, 4);
  const Values parts = delta_projections(node);
  const Dim tokens = parts[0].dim(0);
  const Dim heads = parts[2].dim(1);
  const bool has_batch_axis = query.rank() == (node.has_input(kKey) ? 4 : 3);
  std::optional<RaggedBatch> ragged;
  if (node.has_input(kOffsets)) ragged.emplace(node, node.input(kOffsets), tokens);
  // A token of zeros leaves the state as it is.
  const auto by_head = [&](const Value& x) {
    if (!x) return x;
    if (ragged) return move_axis(ragged->padded(x), 2, 1);
    const Dim batch = has_batch_axis ? query.dim(0) : node.input(kState).dim(0);
    const Dim length = has_batch_axis ? query.dim(1) : divide_evenly(tokens, batch, "the tokens");
    return move_axis(split_axis(x, 0, {batch, length}), 2, 1);
  };
  const auto normalized = [&](const Value& x) {
    constexpr double kEpsilon = 1e-12;
    const Value wide = widened(x);
    return node.flag_attr("qk_l2_norm") ? wide / sqrt(sum(wide * wide, {2}) + kEpsilon) : wide;
  };
  Value rates = rows_of(node, kBeta, {tokens, heads});
  if (rates && node.choice_attr("beta_activation", {"none", "sigmoid"}) == "sigmoid")
    rates = map(MapOp::sigmoid, {rates});
  const LinearAttentionResults results =
      linear_attention(node, {.q = by_head(normalized(parts[0])),
                              .k = by_head(normalized(parts[1])),
                              .v = by_head(parts[2]),
                              .log_decay = by_head(delta_log_decay(node, tokens, heads)),
                              .rates = by_head(rates),
                              .past = state ? transposed(state) : Value()});
  Value y = results.y;
  if (!has_batch_axis) y = ragged ? ragged->packed(y) : merge_axes(y, 0, 2);
  return {cast(y, query.dtype()), transposed(results.state)};
}

Values lower_linear_attention_gate(const Node& node) {
  const Value& a = node.input(0);
  const Value decay = softplus(node, plus_optional(widened(a), node.input(1))) *
                      broadcast_to(node.input(2), a.shape());
  return {cast(decay, a.dtype()),
          node.wants_output(1) ? map(MapOp::sigmoid, {node.input(3)}) : Value()};
}

Value lower_gated_rms_norm(const Node& node) {
  const Value& x = node.input(0);
  const Value& gain = node.input(1);
  require_rank(x, "X", 1);
  require_rank(gain, "scale", 1, 1);
  require_shape(node.input(2), "gate", x.shape());
  const Shape groups{divide_evenly(x.dim(-1), gain.dim(0), "the last axis"), gain.dim(0)};
  const auto grouped = [&](const Value& y) { return split_axis(widened(y), x.rank() - 1, groups); };
  const Value z = grouped(node.input(2));
  const Value sigmoid = map(MapOp::sigmoid, {z});
  const bool is_silu = node.choice_attr("activation", {"silu", "swish", "sigmoid"}) != "sigmoid";
  const Value y =
      normalize(NormKind::rms, grouped(x), x.rank(), node.float_attr("epsilon", 1e-5F)) *
      widened(gain) * (is_silu ? z * sigmoid : sigmoid);
  return reshape(cast(y, x.dtype()), x.shape());
}

Value lower_gated_add(const Node& node) {
  Value gate = node.input(2);
  if (node.has_input(3)) gate = map(MapOp::sigmoid, {matmul(gate, node.input(3))});
  return plus_optional(node.input(0), node.input(1) * gate);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.CausalConvWithState", lower_causal_conv, 4,
     "activation channels_last dilation input_channel_offset input_channels ndim "
     "state_channels_last state_length state_update_capacity state_window"},
    {"com.microsoft.GatedAdd", lower_gated_add, 4},
    {"com.microsoft.GatedDeltaNet", lower_gated_delta_net, 11,
     "beta_activation chunk_size gate_activation gate_lower_bound qk_l2_norm scale "
     "state_update_capacity update_rule"},
    {"com.microsoft.GatedRMSNorm", lower_gated_rms_norm, 3, "activation epsilon"},
    {"com.microsoft.LinearAttention", lower_linear_attention, 6,
     "chunk_size kv_num_heads q_num_heads scale state_window update_rule"},
    {"com.microsoft.LinearAttentionGate", lower_linear_attention_gate, 4},
    {"com.microsoft.VarlenCausalConvWithState", lower_ragged_causal_conv, 6,
     "activation delta_offset dilation group_size state_update_capacity"},
});

}  // namespace

std::span<const Operator> microsoft_state_space_operators() { return kOperators; }

}  // namespace headrace::ops

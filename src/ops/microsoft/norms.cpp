// The norms that ONNX Runtime's optimiser fuses with the sums and lookups before them.
#include <array>

#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

Value scaled_norm(const Node& node, NormKind kind, const Value& x, const Value& gain) {
  require_rank(x, "the input", 1);
  return normalize(kind, x, x.rank() - 1, node.float_attr("epsilon", 1e-12)) *
         broadcast_to(gain, x.shape());
}

Values lower_skip_layer_norm(const Node& node) {
  const Value x = plus_optional(node.input(0), node.optional_input(4)) + node.input(1);
  const Value y = scaled_norm(node, NormKind::standard, x, node.input(2));
  return {plus_optional(y, node.optional_input(3)), {}, {}, x};
}

Values lower_skip_rms_norm(const Node& node) {
  const Value x = plus_optional(node.input(0), node.optional_input(3)) + node.input(1);
  return {scaled_norm(node, NormKind::rms, x, node.input(2)), {}, {}, x};
}

/// `as_floats(index, elements)` reads elements of the table or the parameter that is that input.
template <class AsFloats>
Values embed(const Node& node, const Value& positions, AsFloats as_floats) {
  const Value& ids = node.input(0);
  const Value segments = node.optional_input(1);
  const Value mask = node.optional_input(7);
  require_rank(ids, "input_ids", 2, 2);
  const auto look_up = [&](size_t table, const Value& rows) {
    return as_floats(table, take(node.input(table), rows, 0));
  };
  Value x = look_up(2, ids) + look_up(3, positions ? positions : ir::iota(ids.dim(1)));
  if (segments) x = x + look_up(4, segments);
  const Value kept = mask ? cast(equal(mask, like(mask, 1)), DType::i32) : like(ids, 0);
  const Value lengths = flattened(sum(broadcast_to(kept, ids.shape()), {1}));
  const Value y = scaled_norm(node, NormKind::standard, x, as_floats(5, node.input(5)));
  return {y + as_floats(6, node.input(6)), lengths, x};
}

Values lower_embed_layer_norm(const Node& node) {
  return embed(node, node.optional_input(8), [](size_t, const Value& x) { return x; });
}

// The five scales follow the mask, and the five zero points follow those.
Values lower_quantized_embed_layer_norm(const Node& node) {
  return embed(node, {}, [&](size_t index, const Value& values) {
    return dequantized(values, as_scalar(node.input(index + 6)), as_scalar(node.input(index + 11)));
  });
}

/// Channels first.
Value group_norm(const Node& node, const Value& x) {
  const int64_t groups = node.count_attr("groups");
  const Value grouped = merge_axes(
      split_axis(x, 1, {groups, divide_evenly(x.dim(1), groups, "the number of channels")}), 2,
      x.rank() + 1);
  const Value normal = reshape(
      normalize(NormKind::standard, grouped, 2, node.float_attr("epsilon", 1e-5F)), x.shape());
  const auto parameter = [&](size_t index) {
    return cast(per_channel(node.input(index), x), x.dtype());
  };
  const Value y = normal * parameter(1) + parameter(2);
  return node.flag_attr("activation") ? y * map(MapOp::sigmoid, {y}) : y;
}

Values lower_group_norm(const Node& node) {
  require_rank(node.input(0), "the input", 3);
  const bool is_channels_last = node.flag_attr("channels_last", true);
  const auto inward = [&](const Value& x) { return is_channels_last ? channels_first(x) : x; };
  const auto outward = [&](const Value& x) { return is_channels_last ? channels_last(x) : x; };
  Value x = inward(node.input(0));
  if (const Value bias = node.optional_input(4)) x = x + per_channel(bias, x);
  if (const Value skip = node.optional_input(3)) {
    require_rank(skip, "skip", 2);
    x = plus_optional(x, with_rank(inward(skip), x.rank()));
  }
  return {outward(group_norm(node, x)), outward(x)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.EmbedLayerNormalization", lower_embed_layer_norm, 9, "epsilon mask_index_type"},
    {"com.microsoft.GroupNorm", lower_group_norm, 3, "activation channels_last epsilon groups"},
    {"com.microsoft.QEmbedLayerNormalization", lower_quantized_embed_layer_norm, 18,
     "epsilon mask_index_type"},
    {"com.microsoft.SkipGroupNorm", lower_group_norm, 5, "activation channels_last epsilon groups"},
    {"com.microsoft.SkipLayerNormalization", lower_skip_layer_norm, 5, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_rms_norm, 4, "epsilon"},
});

}  // namespace

std::span<const Operator> microsoft_norm_operators() { return kOperators; }

}  // namespace headrace::ops

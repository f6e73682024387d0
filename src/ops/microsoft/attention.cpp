// The attention that ONNX Runtime's optimiser fuses, over padded batches and over packed tokens.
#include <array>

#include "ops/families.h"
#include "ops/nn/attention.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// `[batch, heads, length, head_size]` each.
struct Heads {
  Value q, k, v;
};

/// Which keys count: from each sequence's end, then perhaps its start; or from a mask of keys, or
/// of queries and keys.
Value unmasked_keys(const Value& mask, const Value& scores) {
  const Dim& batch = scores.dim(0);
  if (mask.rank() == 1) {
    const Value key = ir::iota(scores.dim(3));
    const auto bounds = [&](const Dim& first) {
      return with_rank(cast(slice(mask, 0, first, batch), DType::i64), 4);
    };
    if (mask.dim(0) == batch) return key < bounds(0);
    if (mask.dim(0) == 2 * batch) return (key < bounds(0)) & (bounds(batch) <= key);
    if (mask.dim(0) == 3 * batch + 2) return key < bounds(0);
  }
  if (mask.rank() != 2 && mask.rank() != 3) {
    fail(ErrorKind::unsupported, "a mask of shape {} is not supported", mask.shape());
  }
  return unsqueeze(mask.rank() == 2 ? unsqueeze(mask, 1) : mask, 1) > 0;
}

Value biased_scores(const Node& node, const Heads& heads, const Value& bias) {
  return plus_optional(attention_scores(heads.q, heads.k, stated_scale(node)), bias);
}

Value attended_values(const Value& logits, const Value& v) {
  return join_heads(weighted_values(normalize(NormKind::softmax, logits, 3), v));
}

/// `mask` and `bias` may be no value. A mask only adds a penalty, but later keys are not seen.
Value attend(const Node& node, const Heads& heads, const Value& mask, const Value& bias) {
  const auto& [q, k, v] = heads;
  Value scores = biased_scores(node, heads, bias);
  if (mask) {
    const Value penalty = like(scores, node.float_attr("mask_filter_value", -1e4));
    scores = plus_optional(scores, select(unmasked_keys(mask, scores), like(scores, 0), penalty));
  }
  if (node.flag_attr("unidirectional")) {
    const Value query = iota_along(0, 2, q.dim(2)) + ir::size_scalar(k.dim(2) - q.dim(2));
    scores = only_visible(scores, ir::iota(k.dim(2)) <= query);
  }
  return attended_values(scores, v);
}

/// Splits `[batch, length, width]`, which has the query, key and value side by side.
Heads split_projections(const Node& node, const Value& all) {
  require_rank(all, "the input", 3, 3);
  const Value stated = node.vector_attr("qkv_hidden_sizes");
  const Shape widths = stated && stated.element_count() != 0
                           ? checked_shape(node.sizes(stated))
                           : Shape(3, divide_evenly(all.dim(2), 3, "the weights' width"));
  if (widths.size() != 3 || widths[0] + widths[1] + widths[2] != all.dim(2)) {
    fail(ErrorKind::invalid_model, "qkv_hidden_sizes {} does not fit weights of shape {}", widths,
         node.input(1).shape());
  }
  const auto part = [&](const Dim& start, const Dim& width) {
    return split_heads(slice(all, 2, start, width), node.count_attr("num_heads"));
  };
  return {part(0, widths[0]), part(widths[0], widths[1]), part(widths[0] + widths[1], widths[2])};
}

Value projected(const Node& node) {
  require_rank(node.input(1), "the weights", 2, 2);
  return plus_optional(matmul(node.input(0), node.input(1)), node.optional_input(2));
}

/// For the operators whose KV cache is one tensor of keys and then values.
Values attend_with_kv_cache(const Node& node, const Value& projections, const Value& mask,
                            const Value& past, const Value& bias) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.flag_attr(name)) fail(ErrorKind::unsupported, "{} is not supported", name);
  }
  auto [q, k, v] = split_projections(node, projections);
  if (past) {
    k = ir::concat({take(past, ir::integer_scalar(0), 0), k}, 2);
    v = ir::concat({take(past, ir::integer_scalar(1), 0), v}, 2);
  }
  return {attend(node, {q, k, v}, mask, bias),
          node.wants_output(1) ? ir::concat({unsqueeze(k, 0), unsqueeze(v, 0)}, 0) : Value()};
}

Values lower_attention(const Node& node) {
  return attend_with_kv_cache(node, projected(node), node.optional_input(3), node.optional_input(4),
                              node.optional_input(5));
}

Values lower_quantized_attention(const Node& node) {
  require_rank(node.input(1), "the weights", 2, 2);
  const Value projected = quantized_matmul({node.input(0), node.input(3), node.optional_input(6)},
                                           {node.input(1), node.input(4), node.optional_input(7)});
  const Value& bias = node.input(2);
  return attend_with_kv_cache(node, plus_optional(cast(projected, bias.dtype()), bias),
                              node.optional_input(5), node.optional_input(8), {});
}

/// The query, key and value of the multi-head operators, with the bias that is input 3. Each is
/// `[batch, length, width]`, or already split into heads, or packed with others into
/// `[batch, length, heads, parts, head_size]`.
Heads separate_heads(const Node& node, Values given) {
  for (size_t i = 0; i < 2; ++i) {
    const Value packed = given[i];
    if (!packed || packed.rank() != 5) continue;
    const auto parts = static_cast<int64_t>(3 - i);
    if (packed.dim(3) != parts) {
      fail(ErrorKind::invalid_argument, "an input of shape {} does not pack {} parts",
           packed.shape(), parts);
    }
    for (int64_t part = 0; part < parts; ++part) {
      given[i + part] = merge_axes(slice(packed, 3, part, 1), 2, 5);
    }
  }
  const Value bias = node.optional_input(3);
  Dim start = 0;
  const auto by_head = [&](size_t index) {
    Value x = given[index];
    if (!x) fail(ErrorKind::invalid_model, "the required input {} is missing", index);
    if (x.rank() == 4 && index > 0) return x;
    require_rank(x, "an input", 3, 3);
    if (bias) x = x + take(bias, ir::iota(x.dim(2)) + ir::size_scalar(start), 0);
    start = start + x.dim(2);
    return split_heads(x, node.count_attr("num_heads"));
  };
  return {by_head(0), by_head(1), by_head(2)};
}

Values lower_multi_head_attention(const Node& node) {
  auto [q, k, v] =
      separate_heads(node, {node.input(0), node.optional_input(1), node.optional_input(2)});
  if (node.has_input(6) || node.has_input(7)) {
    k = ir::concat({node.input(6), k}, 2);
    v = ir::concat({node.input(7), v}, 2);
  }
  return {attend(node, {q, k, v}, node.optional_input(4), node.optional_input(5)), k, v};
}

// ---- Tokens without their padding

/// Where `count` packed tokens lie in a padded batch. The offsets list their places first.
class TokenPacking {
 public:
  TokenPacking(const Value& offsets, const Dim& count) : shape_(offsets.shape()) {
    require_rank(offsets, "token_offset", 2, 2);
    const Dim all = product(shape_);
    if (count > all) {
      fail(ErrorKind::invalid_argument, "{} tokens do not fit a batch of shape {}", count, shape_);
    }
    places_ = take(ir::iota(all), slice(flattened(offsets), 0, 0, count), 0);
    const Value none = filled({all, 1}, -1, DType::i64);
    tokens_ = reshape(scatter(none, places_, iota_along(0, 2, count), std::nullopt), shape_);
  }

  /// `[batch, 1, 1, length]`: whether there is a token.
  Value real_keys() const { return unsqueeze(unsqueeze(tokens_ > -1, 1), 1); }

  /// `[count, ...]` as `[batch, length, ...]`, with zeros between.
  Value padded(const Value& x) const {
    const Value rows = x.dim(0) == 0 ? pad(x, 0, 0, 1, like(x, 0)) : x;
    return select(with_rank(tokens_ < 0, x.rank() + 1), like(x, 0), take(rows, tokens_, 0));
  }

  Value packed(const Value& x) const { return take(merge_axes(x, 0, 2), places_, 0); }

 private:
  Shape shape_;
  Value places_;  ///< Of each token.
  Value tokens_;  ///< At each place, or -1.
};

Values lower_remove_padding(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 3, 3);
  require_shape(node.input(1), "sequence_token_count", {x.dim(0)});
  const Value counts = cast(node.input(1), DType::i64);
  const Value zero = like(counts, 0);
  const Value lengths = clamp(counts, zero, ir::size_scalar(x.dim(1)));
  const Value is_padding = unsqueeze(lengths, 1) <= ir::iota(x.dim(1));
  const Value order = argsort(flattened(is_padding), 0, is_padding.element_count(), false);
  const Dim count = checked_size(node.size(sum(lengths, {0})));
  return {take(merge_axes(x, 0, 2), take(order, ir::iota(count), 0), 0),
          cast(reshape(order, is_padding.shape()), DType::i32),
          cast(pad(scan(ReduceOp::sum, lengths, 0), 0, 1, 0, zero), DType::i32),
          cast(maximum(reduce(ReduceOp::maximum, lengths, {0}), zero), DType::i32)};
}

Value lower_restore_padding(const Node& node) {
  require_rank(node.input(0), "the input", 2, 2);
  return TokenPacking(node.input(1), node.input(0).dim(0)).padded(node.input(0));
}

// The matmuls see only real tokens; attention itself runs on the padded batch.
Value attend_packed(const Node& node, const TokenPacking& packing, const Heads& heads,
                    const Value& bias) {
  const Value logits = only_visible(biased_scores(node, heads, bias), packing.real_keys());
  return packing.packed(attended_values(logits, heads.v));
}

Value lower_packed_attention(const Node& node) {
  require_rank(node.input(0), "the input", 2, 2);
  const TokenPacking packing(node.input(3), node.input(0).dim(0));
  const Heads heads = split_projections(node, packing.padded(projected(node)));
  return attend_packed(node, packing, heads, node.optional_input(5));
}

Value lower_packed_multi_head_attention(const Node& node) {
  require_rank(node.input(0), "the query", 2, 4);
  const TokenPacking packing(node.input(4), node.input(0).dim(0));
  Values given(3);
  for (size_t i = 0; i < given.size(); ++i) {
    if (node.has_input(i)) given[i] = packing.padded(node.input(i));
  }
  return attend_packed(node, packing, separate_heads(node, given), node.optional_input(6));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.Attention", lower_attention, 6,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, 8,
     "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.PackedAttention", lower_packed_attention, 6,
     "num_heads qkv_hidden_sizes scale"},
    {"com.microsoft.PackedMultiHeadAttention", lower_packed_multi_head_attention, 7,
     "mask_filter_value num_heads scale"},
    {"com.microsoft.QAttention", lower_quantized_attention, 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft.RemovePadding", lower_remove_padding, 2},
    {"com.microsoft.RestorePadding", lower_restore_padding, 2},
});

}  // namespace

std::span<const Operator> microsoft_attention_operators() { return kOperators; }

}  // namespace headrace::ops

// The attention that ONNX Runtime's optimiser fuses, over padded batches and over packed tokens.
#include <array>

#include "ops/families.h"
#include "ops/microsoft/shared_cache.h"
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
Value unmasked_keys(const Value& mask, const Dim& batch, const Dim& keys) {
  if (mask.rank() == 1) {
    const Value key = ir::iota(keys);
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

/// What `mask` adds to the scores; no value if that is none.
Value mask_penalty(const Node& node, const Value& mask, const Value& q, const Dim& keys) {
  if (!mask) return {};
  return select(unmasked_keys(mask, q.dim(0), keys), like(q, 0),
                like(q, node.float_attr("mask_filter_value", -1e4)));
}

/// `mask` and `bias` may be no value. A mask only adds a penalty, but later keys are not seen.
Value logits_of(const Node& node, const Heads& heads, const Value& mask, const Value& bias) {
  const auto& [q, k, v] = heads;
  Value scores =
      plus_optional(biased_scores(node, heads, bias), mask_penalty(node, mask, q, k.dim(2)));
  if (!node.flag_attr("unidirectional")) return scores;
  const Value query = iota_along(0, 2, q.dim(2)) + ir::size_scalar(k.dim(2) - q.dim(2));
  return only_visible(scores, ir::iota(k.dim(2)) <= query);
}

/// The same attention over the keys and values of `cache`, which has the new ones too.
Value attend_in(const Node& node, const SharedCache& cache, const Heads& cached, const Value& mask,
                const Value& bias) {
  const Value penalty = mask_penalty(node, mask, cached.q, cached.k.dim(2));
  return join_heads(cache.attend(
      {.q = cached.q,
       .k = cached.k,
       .v = cached.v,
       .starts = {},
       .lengths = {},
       .band = {.before = std::nullopt,
                .after = node.flag_attr("unidirectional") ? std::optional(0) : std::nullopt},
       .scale = stated_scale(node),
       .bias = bias && penalty ? bias + penalty
               : bias          ? bias
                               : penalty}));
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

/// The optional inputs that say what is seen, beside the new tokens' keys and values.
struct Context {
  Value mask;
  Value bias;
  Value past_length = {};  ///< Of a past that shares its buffer with the present.
  Value indirection = {};
};

/// For the operators whose KV cache is one tensor of keys and then values.
Values attend_with_kv_cache(const Node& node, const Value& projections, const Value& past,
                            const Context& context) {
  if (node.flag_attr("do_rotary")) fail(ErrorKind::unsupported, "do_rotary is not supported");
  auto [q, k, v] = split_projections(node, projections);
  if (past) require_rank(past, "past", 5, 5);
  if (past && node.flag_attr("past_present_share_buffer")) {
    const SharedCache cache(context.past_length, context.indirection, past.dim(3), q);
    const Dim batch = q.dim(0);
    const Value both = cache.appended(merge_axes(past, 0, 2), ir::concat({k, v}, 0));
    const Heads cached{q, slice(both, 0, 0, batch), slice(both, 0, batch, batch)};
    return {attend_in(node, cache, cached, context.mask, context.bias),
            reshape(both, past.shape())};
  }
  if (past) {
    k = ir::concat({take(past, ir::integer_scalar(0), 0), k}, 2);
    v = ir::concat({take(past, ir::integer_scalar(1), 0), v}, 2);
  }
  return {attended_values(logits_of(node, {q, k, v}, context.mask, context.bias), v),
          node.wants_output(1) ? ir::concat({unsqueeze(k, 0), unsqueeze(v, 0)}, 0) : Value()};
}

// DecoderMaskedSelfAttention is the same, with two more inputs for beams.
Values lower_attention(const Node& node) {
  return attend_with_kv_cache(node, projected(node), node.optional_input(4),
                              {node.optional_input(3), node.optional_input(5),
                               node.optional_input(6), node.optional_input(8)});
}

Values lower_quantized_attention(const Node& node) {
  require_rank(node.input(1), "the weights", 2, 2);
  const Value projected = quantized_matmul({node.input(0), node.input(3), node.optional_input(6)},
                                           {node.input(1), node.input(4), node.optional_input(7)});
  const Value& bias = node.input(2);
  return attend_with_kv_cache(node, plus_optional(cast(projected, bias.dtype()), bias),
                              node.optional_input(8), {node.optional_input(5), {}});
}

/// The query, key and value of the multi-head operators, plus `bias` unless it is no value. Each is
/// `[batch, length, width]`, or already split into heads, or packed with others into
/// `[batch, length, heads, parts, head_size]`.
Heads separate_heads(const Node& node, Values given, const Value& bias) {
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

/// The result, the present keys and values, and the logits. The pasts are inputs `past` and the
/// next.
Values attend_with_pasts(const Node& node, Heads heads, size_t past, const Context& context) {
  auto& [q, k, v] = heads;
  const bool has_past = node.has_input(past) || node.has_input(past + 1);
  if (has_past && context.past_length) {
    require_rank(node.input(past), "past_key", 4, 4);
    const SharedCache cache(context.past_length, context.indirection, node.input(past).dim(2), q);
    k = cache.appended(node.input(past), k);
    v = cache.appended(node.input(past + 1), v);
    const Value y = attend_in(node, cache, heads, context.mask, context.bias);
    if (!node.wants_output(3)) return {y, k, v};
    const Heads used{q, cache.in_use(node, k), {}};
    return {y, k, v, logits_of(node, used, context.mask, context.bias)};
  }
  if (has_past) {
    k = ir::concat({node.input(past), k}, 2);
    v = ir::concat({node.input(past + 1), v}, 2);
  }
  const Value logits = logits_of(node, heads, context.mask, context.bias);
  return {attended_values(logits, v), k, v, logits};
}

Values lower_multi_head_attention(const Node& node) {
  const Heads heads =
      separate_heads(node, {node.input(0), node.optional_input(1), node.optional_input(2)},
                     node.optional_input(3));
  return attend_with_pasts(node, heads, 6,
                           {node.optional_input(4), node.optional_input(5), node.optional_input(8),
                            node.optional_input(9)});
}

Values lower_decoder_masked_attention(const Node& node) {
  const Value bias = node.optional_input(10);
  const Heads heads =
      node.has_input(1) ? separate_heads(node, {node.input(0), node.input(1), node.input(2)}, bias)
                        : split_projections(node, plus_optional(node.input(0), bias));
  return attend_with_pasts(node, heads, 5,
                           {node.optional_input(3), node.optional_input(4), node.optional_input(7),
                            node.optional_input(9)});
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
  return attend_packed(node, packing, separate_heads(node, given, node.optional_input(3)),
                       node.optional_input(6));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.Attention", lower_attention, 7,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", lower_decoder_masked_attention, 11,
     "mask_filter_value num_heads output_qk past_present_share_buffer scale"},
    {"com.microsoft.DecoderMaskedSelfAttention", lower_attention, 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale"},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, 10,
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

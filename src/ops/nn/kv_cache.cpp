#include "ops/nn/kv_cache.h"

#include <cmath>

#include "ir/attention.h"
#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

bool suits_primitive(const CachedAttention& a) {
  return a.q.dtype() != DType::f64 && ir::is_attention_head_size(a.q.dim(3)) &&
         ir::is_attention_head_size(a.v.dim(3));
}

/// The first `keys` keys of `x`, which has them along `axis`.
Value first_keys(const Value& x, int axis, const Dim& keys) { return slice(x, axis, 0, keys); }

Value as_primitive(const CachedAttention& a) {
  const double scale = a.scale.value_or(1 / std::sqrt(a.q.dim(3).sample()));
  const double query_scale = std::abs(scale) < 1 && scale != 0 ? std::exp2(std::logb(scale)) : 1;
  using ZeroRows = ir::Attention::ZeroRows;
  const ir::Attention primitive{.scale = scale / query_scale,
                                .query_scale = query_scale,
                                .softcap = a.softcap,
                                .has_bias = bool(a.bias),
                                .has_sinks = bool(a.sinks),
                                .band = a.band,
                                .zero_rows = a.may_hide_rows ? ZeroRows::masked : ZeroRows::none};
  Values inputs{a.q, a.k, a.v};
  if (a.bias) inputs.push_back(a.bias);
  if (a.sinks) inputs.push_back(a.sinks);
  inputs.insert(inputs.end(), {a.starts, a.lengths});
  const Shape shape{a.q.dim(0), a.q.dim(2), a.q.dim(1), a.v.dim(3)};
  return move_axis(ir::apply(primitive, inputs, a.q.dtype(), shape), 1, 2);
}

Value as_formula(const CachedAttention& a) {
  const Value key = ir::iota(a.k.dim(2));
  const Value query = with_rank(a.starts, 4) + iota_along(2, 4, a.q.dim(2));
  const Value exists = key < with_rank(a.lengths, 4);
  Value visible = exists;
  if (a.band.before) visible = visible & (query - key <= ir::integer_scalar(*a.band.before));
  if (a.band.after) visible = visible & (key - query <= ir::integer_scalar(*a.band.after));

  const Value scores = soft_capped(attention_scores(a.q, a.k, a.scale), a.softcap);
  Value logits = only_visible(plus_optional(scores, a.bias), visible);
  if (a.sinks) logits = pad(logits, 3, 0, 1, per_channel(a.sinks, logits));
  Value weights = first_keys(normalize(NormKind::softmax, logits, 3), 3, a.k.dim(2));
  if (a.may_hide_rows) {
    const Value bias = a.bias ? a.bias : broadcast_to(like(scores, 0), scores.shape());
    weights =
        select(ir::wholly_masked_rows(only_visible(bias, visible)), like(weights, 0), weights);
  }
  return weighted_values(weights, select(transposed(exists), a.v, like(a.v, 0)));
}

}  // namespace

Value attend(const CachedAttention& attention) {
  CachedAttention a = attention;
  if (!is_float(a.q.dtype()) || a.k.dtype() != a.q.dtype() || a.v.dtype() != a.q.dtype()) {
    fail(ErrorKind::invalid_model,
         "queries, keys and values are {}, {} and {}, but must be of one float type", a.q.dtype(),
         a.k.dtype(), a.v.dtype());
  }
  // Kernels are specialised on the heads.
  const auto fixed = [](const Value& x) {
    return reshape(x, {x.dim(0), x.dim(1).specialize(), x.dim(2), x.dim(3).specialize()});
  };
  for (Value* x : {&a.q, &a.k, &a.v}) *x = fixed(*x);
  const Dim batch = a.q.dim(0);
  divide_evenly(a.q.dim(1), a.k.dim(1), "the number of query heads");
  require_shape(a.k, "the keys", {batch, a.k.dim(1), a.k.dim(2), a.q.dim(3)});
  require_shape(a.v, "the values", {batch, a.k.dim(1), a.k.dim(2), a.v.dim(3)});
  if (a.sinks) {
    require_shape(a.sinks, "head_sink", {a.q.dim(1)});
    a.sinks = cast(a.sinks, a.q.dtype());
  }
  if (a.bias) {
    const Dim keys = min(a.bias.dim(-1), a.k.dim(2));
    if (!same(keys, a.k.dim(2))) {
      a.k = first_keys(a.k, 2, keys);
      a.v = first_keys(a.v, 2, keys);
      a.lengths = minimum(a.lengths, ir::size_scalar(keys));
    }
    a.bias = broadcast_to(first_keys(cast(a.bias, a.q.dtype()), a.bias.rank() - 1, keys),
                          {batch, a.q.dim(1), a.q.dim(2), keys});
  }
  a.starts = broadcast_to(a.starts, {batch});
  a.lengths = broadcast_to(a.lengths, {batch});
  return suits_primitive(a) ? as_primitive(a) : as_formula(a);
}

std::optional<int64_t> band_side(int64_t keys) {
  return keys >= 0 && keys < ir::Attention::Band::kWidest ? std::optional(keys) : std::nullopt;
}

// A lookup reports an index out of range, but would count a negative one from the end.
Value checked_lengths(const Value& lengths, const Dim& most) {
  const Value wide = cast(lengths, DType::i64);
  const Value count = ir::size_scalar(most + 1);
  return take(ir::iota(most + 1), select(wide < 0, wide - count, wide), 0);
}

}  // namespace headrace::ops

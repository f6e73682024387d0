// Finds `softmax(q k^T) v` with any scales, soft cap, additions and selects before the softmax,
// walking up from the second matmul. Every value on the way must have no other reader, or it would
// have to be computed anyway.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "ir/attention.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/positions.h"

namespace headrace::passes {
namespace {

using ZeroRows = ir::Attention::ZeroRows;

/// A smaller factor of `q` or `k` stays where it is, as it may decide what underflows.
constexpr double kLeastOperandScale = 0x1p-12;

/// `value` as a number times another value, looking through views.
Value without_scale(const Value& value, double& scale) {
  if (value.is_view()) return view_like(value, without_scale(value.input(0), scale));
  if (!value.is(MapOp::multiply) && !value.is(MapOp::divide)) return value;
  const ScaledFactors product = as_scaled_factors(value);
  if (product.factors.size() != 1 || !std::isnormal(static_cast<float>(product.coefficient)))
    return value;
  scale *= product.coefficient;
  return product.factors.front();
}

/// As `without_scale`, for `q` or `k`. A factor over 1 stays, since it may overflow.
Value without_modest_scale(const Value& operand, double& scale) {
  double factor = 1;
  Value unscaled = without_scale(operand, factor);
  if (std::abs(factor) > 1 || std::abs(factor) < kLeastOperandScale) return operand;
  scale *= factor;
  return unscaled;
}

/// `view` of a map's operand, where `view` is a chain of views of that map.
Value operand_through(const Value& view, size_t operand) {
  return view.is_view() ? view_like(view, operand_through(view.input(0), operand))
                        : view.input(operand);
}

bool counts_only(const ir::Layout& layout, int axis) {
  for (int i = 0; i < std::ssize(layout.shape); ++i) {
    if (!layout.shape[i].is(1) && !layout.strides[i].is(i == axis ? 1 : 0)) return false;
  }
  return true;
}

/// The offset, if `visible` is `key <= query + offset` and every query sees a key.
std::optional<Dim> causal_offset(const Value& visible) {
  if (!view_base(visible).is(MapOp::less_equal)) return std::nullopt;
  const auto keys = as_positions(operand_through(visible, 0));
  const auto queries = as_positions(operand_through(visible, 1));
  const int rank = visible.rank();
  if (!keys || !queries || !counts_only(*keys, rank - 1) || !counts_only(*queries, rank - 2)) {
    return std::nullopt;
  }
  const Dim offset = queries->offset - keys->offset;
  return provably_at_most(0, offset) ? std::optional(offset) : std::nullopt;
}

/// One thing that the graph does to the scores on their way to the softmax.
struct Change {
  enum class Kind : uint8_t { scale, tanh, add, keep_if, keep_unless };

  Kind kind;
  double factor = 1;
  Value term = {};  ///< What is added, or what takes the place of a score that is not kept.
  Value condition = {};
};

std::optional<ir::Attention::Causal> as_causal(const Change& change) {
  Value visible = change.condition, hidden = change.term;
  const bool adds = change.kind == Change::Kind::add;
  if (adds) {
    const Value& choice = view_base(change.term);
    if (!choice.is(MapOp::select) || uniform_number(choice.input(1)) != 0) return std::nullopt;
    visible = operand_through(change.term, 0);
    hidden = choice.input(2);
  } else if (change.kind != Change::Kind::keep_if) {
    return std::nullopt;
  }
  const double fill = uniform_number(hidden).value_or(0);
  const std::optional<Dim> offset = causal_offset(visible);
  if (!offset || !(fill <= ir::Attention::Causal::kMildestFill)) return std::nullopt;
  return ir::Attention::Causal{.offset = *offset, .fill = fill, .adds = adds};
}

/// Any series of changes, as `kept ? capped(score * scale) + bias : fill`. A tanh follows scales
/// alone.
class Logits {
 public:
  void apply(const Change& change) {
    if (change.kind == Change::Kind::tanh) {
      softcap_ = 1;
    } else if (change.kind == Change::Kind::scale) {
      scale_ *= change.factor;
      softcap_ *= change.factor;
      if (bias_) bias_ = bias_ * change.factor;
      if (fill_) fill_ = fill_ * change.factor;
    } else if (change.kind == Change::Kind::add) {
      bias_ = bias_ ? bias_ + change.term : change.term;
      if (fill_) fill_ = fill_ + change.term;
    } else {
      const Value keeps = change.kind == Change::Kind::keep_if
                              ? change.condition
                              : map(MapOp::bit_not, {change.condition});
      fill_ = fill_ ? select(keeps, fill_, change.term) : change.term;
      kept_ = kept_ ? map(MapOp::bit_and, {kept_, keeps}) : keeps;
    }
  }

  double scale() const { return scale_; }
  double softcap() const { return softcap_; }
  const Value& bias() const { return bias_; }

  /// As the primitive takes it, with NaN for "kept". A logit that is really NaN becomes infinity,
  /// which makes its row's softmax NaN just the same.
  Value fill_operand() const {
    if (!fill_) return {};
    using Limits = std::numeric_limits<double>;
    const DType dtype = fill_.dtype();
    const Value logit =
        select(map(MapOp::is_nan, {fill_}), ir::scalar(Limits::infinity(), dtype), fill_);
    return select(kept_, ir::scalar(Limits::quiet_NaN(), dtype), logit);
  }

 private:
  double scale_ = 1;
  double softcap_ = 0;
  Value bias_;
  Value kept_;
  Value fill_;
};

/// Whether `value` only regroups the matrices of another, as when batch and heads are merged.
bool regroups_matrices(const Value& value) {
  return value.is<ir::Reshape>() && value.rank() > 2 && value.input(0).rank() > 2 &&
         same(value.dim(-1), value.input(0).dim(-1)) && same(value.dim(-2), value.input(0).dim(-2));
}

Value reshaped(const Value& x, Shape shape) {
  return apply(ir::Reshape{}, {x}, x.dtype(), std::move(shape));
}

/// An exporter transposes keys with batch and heads merged, which would hide that heads are shared.
Value with_matrices_transposed(const Value& x) {
  const Value& source = regroups_matrices(x) ? x.input(0) : x;
  Shape shape = x.shape();
  std::swap(shape.end()[-2], shape.back());
  return reshaped(move_axis(source, source.rank() - 1, source.rank() - 2), shape);
}

/// The sizes of batch and heads. A mask or the queries may show them though the scores do not.
Shape batch_and_heads(const Value& q, Values witnesses) {
  witnesses.push_back(q);
  if (regroups_matrices(q)) witnesses.push_back(q.input(0));
  for (const Value& x : witnesses) {
    if (x.rank() > 3) return {x.dim(0), product(std::span(x.shape()).subspan(1, x.rank() - 3))};
  }
  return {1, q.dim(0)};
}

/// `x [B, H, L, D]` before each of its heads was repeated for a group of queries; else no value.
Value shared_heads(const Value& x) {
  if (!x.is<ir::Reshape>() || !x.input(0).is<ir::Broadcast>() || x.input(0).rank() != 5) return {};
  const Value& repeated = x.input(0);
  const Value& once = repeated.input(0);
  const Shape shape{x.dim(0), repeated.dim(1), x.dim(2), x.dim(3)};
  const bool repeats = regroups_matrices(x) && x.dim(1).is_constant() && shape[1].is_constant() &&
                       same(once.shape(), {shape[0], shape[1], 1, shape[2], shape[3]}) &&
                       same(repeated.dim(0), x.dim(0));
  return repeats ? reshaped(once, shape) : Value();
}

class Matcher {
 public:
  explicit Matcher(const Uses& uses) : uses_(uses) {}

  Value match(const Value& attended) {
    if (!attended.is<ir::MatMul>() || attended.rank() < 3 || !is_float(attended.dtype()) ||
        attended.dtype() == DType::f64) {
      return {};
    }
    dtype_ = attended.dtype();
    const Value softmax = softmax_behind(attended.input(0));
    const Value scores = softmax ? scores_behind(softmax.input(0)) : Value();
    if (!scores || scores.dtype() != dtype_) return {};
    const auto has_other_type = [&](const Change& c) { return c.term && c.term.dtype() != dtype_; };
    if (std::ranges::any_of(changes_, has_other_type) || !finds_masked_rows()) return {};
    return build(scores, attended);
  }

 private:
  /// Looks through casts, but for those to a type in which a mask might overflow.
  Value private_source(const Value& value) const {
    if (!uses_.is_private(value)) return {};
    if (is_half(value.dtype()) && value.dtype() != dtype_) return {};
    const bool casts = value.is(MapOp::cast) && is_float(value.input(0).dtype());
    return casts || regroups_matrices(value) ? private_source(value.input(0)) : value;
  }

  Value softmax_behind(const Value& weights) {
    Value softmax = private_source(weights);
    if (softmax && softmax.is(MapOp::select)) softmax = softmax_under_zeros(softmax);
    const auto* norm = softmax ? softmax.as<ir::Normalize>() : nullptr;
    return norm != nullptr && norm->kind == ir::NormKind::softmax ? softmax : Value();
  }

  Value softmax_under_zeros(const Value& choice) {
    const Value& test = choice.input(0);
    const Value& weights = choice.input(2);
    if (uniform_number(choice.input(1)) != 0) return {};
    if (!test.is(MapOp::is_nan)) {
      zero_rows_ = ZeroRows::masked;
      zeroed_rows_ = test;
      return private_source(weights);
    }
    zero_rows_ = ZeroRows::undefined;
    if (!uses_.is_private(test) || !(test.input(0) == weights) || uses_.is_output(weights) ||
        uses_.users(weights).size() != 2) {
      return {};
    }
    return weights.is(MapOp::cast) ? private_source(weights.input(0)) : weights;
  }

  /// The first matmul. If there is one, `changes_` lists what follows it, in order.
  Value scores_behind(const Value& logits) {
    Value value = private_source(logits);
    if (!value || value.is<ir::MatMul>()) return value;
    const auto behind = [&](const Value& earlier, const Change& change) {
      Value scores = scores_behind(earlier);
      if (scores) changes_.push_back(change);
      return scores;
    };
    using enum Change::Kind;
    const Values& in = value.inputs();
    if (value.is(MapOp::add)) {
      const Value scores = behind(in[0], {.kind = add, .term = in[1]});
      return scores ? scores : behind(in[1], {.kind = add, .term = in[0]});
    }
    if (value.is(MapOp::select)) {
      const Value scores = behind(in[1], {.kind = keep_if, .term = in[2], .condition = in[0]});
      return scores ? scores
                    : behind(in[2], {.kind = keep_unless, .term = in[1], .condition = in[0]});
    }
    if (value.is(MapOp::tanh)) {
      Value scores = scores_behind(in[0]);
      const auto is_scale = [](const Change& c) { return c.kind == scale; };
      if (!scores || !std::ranges::all_of(changes_, is_scale)) {
        changes_.clear();
        return {};
      }
      changes_.push_back({.kind = tanh});
      return scores;
    }
    if (!value.is<ir::Map>()) return {};
    double factor = 1;
    const Value unscaled = without_scale(value, factor);
    return unscaled == value ? Value() : behind(unscaled, {.kind = scale, .factor = factor});
  }

  /// The one change that is not a scale, if it is also the last.
  const Change* sole_mask() const {
    const auto mask = std::ranges::find_if(changes_, [](const Change& c) { return bool(c.term); });
    return changes_.end() - mask == 1 ? &*mask : nullptr;
  }

  /// Whether the rows that the graph picks to zero, if it does, are those that its bias hides.
  bool finds_masked_rows() const {
    if (!zeroed_rows_) return true;
    const Change* mask = sole_mask();
    return mask != nullptr && mask->kind == Change::Kind::add &&
           unbroadcast(zeroed_rows_) == unbroadcast(ir::wholly_masked_rows(mask->term));
  }

  Value build(const Value& scores, const Value& attended) {
    const Dim& head_size = scores.input(0).dim(-1);
    const Dim& value_head_size = attended.dim(-1);
    if (!ir::is_attention_head_size(head_size) || !ir::is_attention_head_size(value_head_size))
      return {};
    double early_scale = 1;
    const Value q = without_modest_scale(scores.input(0), early_scale);
    const Value k = with_matrices_transposed(without_modest_scale(scores.input(1), early_scale));
    Values terms;
    for (const Change& change : changes_) {
      if (change.term) terms.push_back(change.term);
    }
    const Shape outer = batch_and_heads(q, terms);
    const auto by_head = [&](const Value& x) {
      return x ? reshaped(x, {outer[0], outer[1], x.dim(-2), x.dim(-1)}) : x;
    };
    Values inputs{by_head(q), by_head(k), by_head(attended.input(1))};
    const Value keys = shared_heads(inputs[1]), values = shared_heads(inputs[2]);
    if (keys && values && same(keys.dim(1), values.dim(1))) inputs = {inputs[0], keys, values};

    ir::Attention attention{.query_scale = std::exp2(std::logb(early_scale)),
                            .zero_rows = zero_rows_};
    if (const Change* mask = sole_mask()) attention.causal = as_causal(*mask);
    if (attention.causal) {
      changes_.pop_back();
      if (zero_rows_ == ZeroRows::masked) attention.zero_rows = ZeroRows::none;
    }
    Logits logits;
    for (const Change& change : changes_)
      logits.apply({change.kind, change.factor, by_head(change.term), by_head(change.condition)});
    const Value fill = logits.fill_operand();
    attention.scale = early_scale / attention.query_scale * logits.scale();
    attention.softcap = logits.softcap();
    attention.has_bias = bool(logits.bias());
    attention.has_fill = bool(fill);
    if (attention.has_bias) inputs.push_back(logits.bias());
    if (attention.has_fill) inputs.push_back(fill);

    const Shape shape{inputs[0].dim(0), inputs[0].dim(2), inputs[0].dim(1), value_head_size};
    const Value result = permute(apply(attention, inputs, dtype_, shape), {0, 2, 1, 3});
    return reshaped(result, attended.shape());
  }

  const Uses& uses_;
  DType dtype_ = DType::f32;
  std::vector<Change> changes_;
  ZeroRows zero_rows_ = ZeroRows::none;
  Value zeroed_rows_;  ///< Where the graph picks them by anything but IsNaN.
};

}  // namespace

Values recognise_attention(const Values& outputs) {
  const Uses uses(outputs);
  return replace(outputs, [&](const Value& value) { return Matcher(uses).match(value); });
}

}  // namespace headrace::passes

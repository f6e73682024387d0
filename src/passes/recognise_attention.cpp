// Finds `softmax(q k^T * scale + bias) v`, walking up from the second matmul. Every value on the
// way must have no other reader, or it would have to be computed anyway.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/positions.h"

namespace headrace::passes {
namespace {

constexpr double kLowestHalf = -65504;
/// A bias this low hides a key, whatever its score.
constexpr double kHidingBias = -1e30;
/// The mildest fill that hides a key when it replaces the score.
constexpr double kLeastHidingFill = -1e9;

constexpr int64_t kWidestHead = 256;

/// `value` as a number times another value, looking through views.
Value without_scale(const Value& value, double& scale) {
  if (value.is_view()) return view_like(value, without_scale(value.input(0), scale));
  if (!value.is(MapOp::multiply) && !value.is(MapOp::divide)) return value;
  const ScaledFactors product = as_scaled_factors(value);
  if (product.factors.size() != 1 || !std::isnormal(product.coefficient)) return value;
  scale *= product.coefficient;
  return product.factors.front();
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

// `key <= query + offset ? 0 : -huge`. With an offset that is not negative every query sees a key,
// so a huge finite number masks exactly as minus infinity does.
std::optional<Dim> causal_offset(const Value& bias) {
  const Value& choice = view_base(bias);
  if (!choice.is(MapOp::select) || uniform_number(choice.input(1)) != 0) return std::nullopt;
  const double lowest = choice.dtype() == DType::f16 ? kLowestHalf : kHidingBias;
  if (!(uniform_number(choice.input(2)).value_or(0) <= lowest)) return std::nullopt;
  const Value visible = operand_through(bias, 0);
  if (!view_base(visible).is(MapOp::less_equal)) return std::nullopt;
  const auto keys = as_positions(operand_through(visible, 0));
  const auto queries = as_positions(operand_through(visible, 1));
  const int rank = bias.rank();
  if (!keys || !queries || !counts_only(*keys, rank - 1) || !counts_only(*queries, rank - 2)) {
    return std::nullopt;
  }
  const Dim offset = queries->offset - keys->offset;
  return provably_at_most(0, offset) ? std::optional(offset) : std::nullopt;
}

/// Whether `value` only regroups the matrices of another, as when batch and heads are merged.
bool regroups_matrices(const Value& value) {
  return value.is<ir::Reshape>() && value.rank() > 2 && value.input(0).rank() > 2 &&
         same(value.dim(-1), value.input(0).dim(-1)) && same(value.dim(-2), value.input(0).dim(-2));
}

Value reshaped(const Value& x, Shape shape) {
  return apply(ir::Reshape{}, {x}, x.dtype(), std::move(shape));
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
    const Value softmax = softmax_behind(attended.input(0));
    if (!softmax) return {};
    Values biases;
    const Value scores = scores_behind(softmax.input(0), biases);
    if (!scores || reorders_biases_ || scores.dtype() != attended.dtype()) return {};
    return build(scores, attended, biases);
  }

 private:
  Value private_source(const Value& value) const {
    if (!uses_.is_private(value)) return {};
    const bool casts = value.is(MapOp::cast) && is_float(value.input(0).dtype());
    return casts || regroups_matrices(value) ? private_source(value.input(0)) : value;
  }

  Value softmax_behind(const Value& weights) {
    Value softmax = private_source(weights);
    if (softmax && softmax.is(MapOp::select)) {
      const Value test = softmax.input(0);
      attention_.zero_undefined_rows = true;
      if (!test.is(MapOp::is_nan) || !uses_.is_private(test) ||
          uniform_number(softmax.input(1)) != 0 || !(test.input(0) == softmax.input(2))) {
        return {};
      }
      softmax = test.input(0);
      if (uses_.is_output(softmax) || uses_.users(softmax).size() != 2) return {};
      if (softmax.is(MapOp::cast)) softmax = private_source(softmax.input(0));
    }
    const auto* norm = softmax ? softmax.as<ir::Normalize>() : nullptr;
    return norm != nullptr && norm->kind == ir::NormKind::softmax ? softmax : Value();
  }

  // Biases are scaled by whatever is applied after them.
  Value scores_behind(const Value& logits, Values& biases) {
    Value value = private_source(logits);
    if (!value || value.is<ir::MatMul>()) return value;
    if (value.is(MapOp::add)) {
      for (const size_t side : {0, 1}) {
        const double scale = attention_.scale;
        if (Value scores = scores_behind(value.input(side), biases)) {
          // Two huge biases overflow when summed first, but not when scaled first.
          reorders_biases_ = reorders_biases_ || (scale != 1 && !biases.empty());
          const Value& bias = value.input(1 - side);
          biases.push_back(bias * scale);
          return scores;
        }
        attention_.scale = scale;
      }
      return {};
    }
    if (value.is(MapOp::select)) return scores_under_mask(value, biases);
    if (!value.is<ir::Map>()) return {};
    const Value unscaled = without_scale(value, attention_.scale);
    return unscaled == value ? Value() : scores_behind(unscaled, biases);
  }

  // Replacing a score with a vast negative number is adding one that absorbs it. Float16 has none
  // such but infinity, which will do if every query sees a key.
  Value scores_under_mask(const Value& choice, Values& biases) {
    const size_t side = uniform_number(choice.input(1)) ? 2 : 1;
    const double fill = uniform_number(choice.input(3 - side)).value_or(0);
    const DType dtype = choice.dtype();
    if (attention_.scale != 1 || !(fill <= (dtype == DType::f16 ? kLowestHalf : kLeastHidingFill)))
      return {};
    const auto masked = [&](const Value& visible, double hidden) {
      Values inputs = choice.inputs();
      inputs[side] = broadcast_to(visible, choice.shape());
      inputs[3 - side] = broadcast_to(ir::scalar(hidden, dtype), choice.shape());
      return with_inputs(choice, std::move(inputs));
    };
    Value inner = ir::scalar(0, dtype);
    if (dtype == DType::f16 && std::isfinite(fill) && !causal_offset(masked(inner, fill)))
      return {};
    Values terms;
    Value scores = scores_behind(choice.input(side), terms);
    if (!scores || terms.size() > 1) return {};
    if (!terms.empty()) inner = cast(reshaped(terms.front(), choice.shape()), dtype);
    biases.push_back(masked(inner, dtype == DType::f16 ? fill : std::min(fill, kHidingBias)));
    return scores;
  }

  Value build(const Value& scores, const Value& attended, const Values& biases) {
    const int rank = scores.rank();
    const Dim& head_size = scores.input(0).dim(-1);
    const Dim& value_head_size = attended.dim(-1);
    for (const Dim* width : {&head_size, &value_head_size}) {
      if (!width->is_constant() || width->sample() < 1 || width->sample() > kWidestHead) return {};
    }
    const Value q = without_scale(scores.input(0), attention_.scale);
    const Value k = move_axis(without_scale(scores.input(1), attention_.scale), rank - 1, rank - 2);
    const Shape outer = batch_and_heads(q, biases);
    const auto by_head = [&](const Value& x) {
      return reshaped(x, {outer[0], outer[1], x.dim(-2), x.dim(-1)});
    };
    Values inputs{by_head(q), by_head(k), by_head(attended.input(1))};
    const Value keys = shared_heads(inputs[1]), values = shared_heads(inputs[2]);
    if (keys && values && same(keys.dim(1), values.dim(1))) inputs = {inputs[0], keys, values};

    Value bias;
    for (const Value& term : biases) {
      if (term.dtype() != q.dtype()) return {};
      if (biases.size() == 1) attention_.causal_offset = causal_offset(term);
      if (!attention_.causal_offset) bias = bias ? bias + by_head(term) : by_head(term);
    }
    if (bias) inputs.push_back(bias);

    const Shape shape{inputs[0].dim(0), inputs[0].dim(2), inputs[0].dim(1), value_head_size};
    const Value result = permute(apply(attention_, inputs, q.dtype(), shape), {0, 2, 1, 3});
    return reshaped(result, attended.shape());
  }

  const Uses& uses_;
  bool reorders_biases_ = false;
  ir::Attention attention_{.scale = 1, .causal_offset = std::nullopt, .zero_undefined_rows = false};
};

}  // namespace

Values recognise_attention(const Values& outputs) {
  const Uses uses(outputs);
  return replace(outputs, [&](const Value& value) { return Matcher(uses).match(value); });
}

}  // namespace headrace::passes

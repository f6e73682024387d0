#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/quantized.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 6.2e-5;  // Rounded up.
constexpr double kLargestBfloat16 = 3.38e38;    // Rounded down.

bool has_matmul(const Value& value) {
  return value.is<ir::MatMul>() || value.is<ir::BlockMatMul>() || value.is<ir::Conv>() ||
         value.is<ir::Attention>();
}

/// Reductions and scans are not among these: their results grow with the size of an axis.
bool follows_its_inputs(const Value& value) {
  return value.is_view() || value.is<ir::Map>() || value.is<ir::Concat>() ||
         value.is<ir::Gather>() || value.is<ir::Normalize>() || value.is<ir::Pool>();
}

/// The integers that `x` is, but for views, casts and zero points.
const Value& integers_behind(const Value& x) {
  const bool passes_on = x.is_view() || x.is(MapOp::cast) || x.is(MapOp::subtract);
  const bool is_8_bit = size_of(x.dtype()) == 1;
  // NOLINTNEXTLINE(*-const-ref-from-parameter)
  return passes_on && !is_8_bit && is_integer(x.input(0).dtype()) ? integers_behind(x.input(0)) : x;
}

bool is_scaling(const Value& value) {
  return value.is(MapOp::multiply) && value.dtype() == DType::f32 &&
         value.input(1).is<ir::Broadcast>();
}

/// Whether `value` is the sums of an int8 matmul, times one scale or more.
bool is_scaled_int8_matmul(const Value& value) {
  if (!is_scaling(value)) return false;
  const Value& source = view_base(value.input(0));
  const Value& sums = integers_behind(source);
  return (has_matmul(sums) && sums.input(0).dtype() == DType::u8) || is_scaled_int8_matmul(source);
}

/// Whether `value` is int8 or uint8 times a number that leaves it within a half's range.
bool is_scaled_int8(const Value& value) {
  if (!is_scaling(value)) return false;
  const DType quantized = integers_behind(view_base(value.input(0))).dtype();
  const double step = std::abs(ir::uniform_number(value.input(1)).value_or(0));
  return (quantized == DType::u8 || quantized == DType::i8) && step >= kSmallestNormalHalf &&
         255 * step <= kLargestHalf;
}

bool finds_extreme(const Value& value) {
  const auto* reduce = value.as<ir::Reduce>();
  return reduce != nullptr &&
         (reduce->op == ir::ReduceOp::minimum || reduce->op == ir::ReduceOp::maximum);
}

bool interpolates(const Value& value) {
  return value.is<ir::Resample>() || value.is<ir::Sample>() || value.is<ir::RegionPool>();
}

class Narrower {
 public:
  Narrower(const Values& outputs, DType half) : outputs_(outputs), uses_(outputs), half_(half) {}

  Values run() {
    for (const Value& value : uses_.order()) {
      const Value result = value.is_constant() || value.inputs().empty() ? value : convert(value);
      result.attribute_to(value.origin());
      done_[value] = result;
    }
    Values results;
    for (const Value& output : outputs_) results.push_back(as_it_was(output));
    return results;
  }

 private:
  bool is_narrowed(const Value& value) const { return done_.at(value).dtype() != value.dtype(); }

  Value as_it_was(const Value& value) const { return cast(done_.at(value), value.dtype()); }

  Value narrowed(const Value& value, bool saturates) const {
    const Value& x = done_.at(value);
    return x.dtype() == DType::f32 && !saturates ? cast(x, half_) : saturated(x);
  }

  // Finite numbers stay so, or a mask of -3e38 would make a wholly masked row NaN.
  Value saturated(const Value& x) const {
    if (x.dtype() != DType::f32) return x;
    const double largest = half_ == DType::f16 ? kLargestHalf : kLargestBfloat16;
    const Value size = map(MapOp::abs, {x});
    const Value most = ir::scalar(largest, DType::f32);
    const Value infinity = ir::scalar(std::numeric_limits<double>::infinity(), DType::f32);
    const Value overflows =
        map(MapOp::bit_and, {map(MapOp::less, {most, size}), map(MapOp::less, {size, infinity})});
    return cast(select(overflows, map(MapOp::sign, {x}) * most, x), half_);
  }

  /// Whether an operand of element-wise work would lose too much: an angle, a count, an epsilon.
  bool needs_float32(const Value& operand) const {
    if (operand.dtype() != DType::f32 || is_narrowed(operand)) return false;
    if (!ir::view_base(operand).is_constant()) return true;
    const double size = std::abs(ir::uniform_number(operand).value_or(1));
    return half_ == DType::f16 && size > 0 && size < kSmallestNormalHalf;
  }

  bool is_scaled_further(const Value& value) const {
    return std::ranges::any_of(uses_.users(value), [this](const Value& user) {
      return user.is_view()
                 ? is_scaled_further(user)
                 : is_scaling(user) || user.is(MapOp::divide) || user.is(MapOp::quantize);
    });
  }

  /// Whether the result is as fit for a half as a matmul's, though its operands are wider.
  bool has_modest_result(const Value& value) const {
    if (const auto* norm = value.as<ir::Normalize>();
        norm != nullptr && value.dtype() == DType::f32)
      return norm->kind == ir::NormKind::standard || norm->kind == ir::NormKind::rms;
    return (is_scaled_int8_matmul(value) || is_scaled_int8(value)) && !is_scaled_further(value);
  }

  /// A half is too coarse for the steps of a value that is being quantized.
  bool is_rounded_quotient(const Value& value) const {
    return value.is(MapOp::divide) && uses_.is_private(value) &&
           uses_.users(value).front().is(MapOp::round);
  }

  /// Quantizing by one multiply-add, if `value` quantizes a narrowed operand. Which way a tie goes
  /// no longer matters there.
  Value quickly_quantized(const Value& value) const {
    if (!value.is(MapOp::quantize) || !is_narrowed(value.input(0))) return {};
    const auto reciprocal = static_cast<float>(1 / ir::uniform_number(value.input(1)).value_or(0));
    const std::optional<double> zero_point = ir::uniform_number(value.input(2));
    if (!std::isnormal(reciprocal) || !zero_point) return {};
    Value steps = as_it_was(value.input(0)) * reciprocal;
    if (*zero_point != 0) steps = steps + *zero_point;
    return ir::quantize(steps, ir::scalar(1, DType::f32), ir::scalar(0, value.dtype()));
  }

  /// A KV cache that the caller holds in float32 is extended as it is.
  bool extends_input(const Value& value) const {
    return value.is<ir::Concat>() && uses_.is_output(value) &&
           std::ranges::any_of(value.inputs(), &Value::is<ir::Input>);
  }

  /// Coordinates and weights stay in float32, and a Resample gives that.
  Value interpolated_halves(const Value& value) const {
    Values inputs{done_.at(value.input(0))};
    for (const Value& input : std::span(value.inputs()).subspan(1))
      inputs.push_back(as_it_was(input));
    const DType dtype = value.is<ir::Resample>() ? DType::f32 : half_;
    return saturated(in_place_of(value, apply(value.primitive(), inputs, dtype, value.shape())));
  }

  Value convert(const Value& value) const {
    const auto is_narrow = [this](const Value& input) { return is_narrowed(input); };
    if (const Value steps = quickly_quantized(value)) return in_place_of(value, steps);
    // Nothing is lost by searching the halves, and what is found may go on to be a scale.
    if (finds_extreme(value) && is_narrow(value.input(0)))
      return cast(apply(value.primitive(), {done_.at(value.input(0))}, half_, value.shape()),
                  DType::f32);
    if (interpolates(value) && value.dtype() == DType::f32 && is_narrow(value.input(0)))
      return interpolated_halves(value);
    const bool narrows =
        value.dtype() == DType::f32 && !is_rounded_quotient(value) && !extends_input(value) &&
        ((has_matmul(value) && is_float(value.input(0).dtype())) ||
         (follows_its_inputs(value) && std::ranges::any_of(value.inputs(), is_narrow)));
    const bool computes_wide =
        !narrows ||
        (value.is<ir::Map>() &&
         std::ranges::any_of(value.inputs(), [this](const Value& x) { return needs_float32(x); }));
    Values inputs;
    for (const Value& input : value.inputs()) {
      const bool is_multiplied = has_matmul(value) && inputs.size() < 3;
      const bool is_block_quantized = value.is<ir::BlockMatMul>() && !inputs.empty();
      inputs.push_back(computes_wide || is_block_quantized ? as_it_was(input)
                                                           : narrowed(input, !is_multiplied));
    }
    const Value result = in_place_of(
        value,
        apply(value.primitive(), inputs, computes_wide ? value.dtype() : half_, value.shape()));
    if (!narrows && has_modest_result(value)) return cast(result, half_);
    return narrows ? saturated(result) : result;
  }

  const Values& outputs_;
  Uses uses_;
  DType half_;
  ir::ValueMap<Value> done_;
};

}  // namespace

Values narrow_floats(const Values& outputs, DType half) { return Narrower(outputs, half).run(); }

}  // namespace headrace::passes

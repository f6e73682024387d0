#include "base/dtype.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// `operand` reduced along `axis`.
struct Reduction {
  Value operand;
  int axis;
};

std::optional<Reduction> as_reduction(const Value& value, ir::ReduceOp op) {
  const Value& reduced = unbroadcast(value);
  const auto* reduce = reduced.as<ir::Reduce>();
  if (reduce == nullptr || reduce->op != op) return std::nullopt;
  return Reduction{reduced.input(0), reduce->axis};
}

// A half type is widened around its sum, which a norm does too.
std::optional<Reduction> as_sum(const Value& value) {
  const Value& narrow = unbroadcast(value);
  const bool widened = narrow.is(MapOp::cast) && is_half(narrow.dtype());
  auto sum = as_reduction(widened ? narrow.input(0) : narrow, ir::ReduceOp::sum);
  if (!sum || !widened) return sum;
  if (!sum->operand.is(MapOp::cast) || sum->operand.input(0).dtype() != narrow.dtype())
    return std::nullopt;
  return Reduction{sum->operand.input(0), sum->axis};
}

// `mean` widens a half type around its sum and its division.
std::optional<Reduction> as_mean(const Value& value) {
  const Value& narrow = unbroadcast(value);
  const bool widened = narrow.is(MapOp::cast) && is_half(narrow.dtype());
  const Value& quotient = widened ? narrow.input(0) : narrow;
  if (!quotient.is(MapOp::divide)) return std::nullopt;
  auto sum = as_reduction(quotient.input(0), ir::ReduceOp::sum);
  if (!sum) return std::nullopt;
  const Dim& count = sum->operand.dim(sum->axis);
  if (!count.is_constant() ||
      uniform_number(quotient.input(1)) != static_cast<double>(count.sample())) {
    return std::nullopt;
  }
  if (widened && sum->operand.is(MapOp::cast)) sum->operand = sum->operand.input(0);
  return sum;
}

/// `numerator / denominator`, also where it is written as a product with a reciprocal.
struct Quotient {
  Value numerator;
  Value denominator;
};

std::optional<Quotient> as_quotient(const Value& value) {
  if (value.is(MapOp::divide)) return Quotient{value.input(0), unbroadcast(value.input(1))};
  if (!value.is(MapOp::multiply)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value& reciprocal = unbroadcast(value.input(side));
    if (reciprocal.is(MapOp::divide) && uniform_number(reciprocal.input(0)) == 1) {
      return Quotient{value.input(1 - side), reciprocal.input(1)};
    }
  }
  return std::nullopt;
}

// d / sqrt(mean(d * d) + epsilon) is an RMS norm, and a layer norm if d is x - mean(x).
Value recognise_variance_norm(const Quotient& quotient) {
  const Value& deviation = quotient.numerator;
  if (!quotient.denominator.is(MapOp::sqrt)) return {};
  const auto variance = as_shifted(quotient.denominator.input(0));
  const auto squares = variance ? as_mean(variance->value) : std::nullopt;
  if (!variance || !squares || !squares->operand.is(MapOp::multiply) ||
      squares->operand.inputs() != Values{deviation, deviation}) {
    return {};
  }
  if (deviation.is(MapOp::subtract)) {
    const auto centre = as_mean(deviation.input(1));
    if (centre && centre->operand == deviation.input(0) && centre->axis == squares->axis) {
      return normalize(ir::NormKind::standard, centre->operand, centre->axis, variance->shift);
    }
  }
  return normalize(ir::NormKind::rms, deviation, squares->axis, variance->shift);
}

/// `kind` of x, if `total` is sum(exp(shifted)) and `shifted` is x - max(x).
Value as_exponential_norm(ir::NormKind kind, const Value& shifted, const Value& total) {
  const auto sum = as_sum(total);
  if (!sum || !sum->operand.is(MapOp::exp) || !(sum->operand.input(0) == shifted) ||
      !shifted.is(MapOp::subtract)) {
    return {};
  }
  const auto row_max = as_reduction(shifted.input(1), ir::ReduceOp::maximum);
  if (!row_max || row_max->axis != sum->axis || !(row_max->operand == shifted.input(0))) return {};
  return normalize(kind, row_max->operand, row_max->axis);
}

Value recognise(const Value& value) {
  if (!is_float(value.dtype())) return {};
  if (value.is(MapOp::subtract) && unbroadcast(value.input(1)).is(MapOp::log)) {
    return as_exponential_norm(ir::NormKind::log_softmax, value.input(0),
                               unbroadcast(value.input(1)).input(0));
  }
  const auto quotient = as_quotient(value);
  if (!quotient) return {};
  if (Value norm = recognise_variance_norm(*quotient)) return norm;
  if (!quotient->numerator.is(MapOp::exp)) return {};
  return as_exponential_norm(ir::NormKind::softmax, quotient->numerator.input(0),
                             quotient->denominator);
}

}  // namespace

Values recognise_norms(const Values& outputs) { return rewrite(outputs, recognise); }

}  // namespace headrace::passes

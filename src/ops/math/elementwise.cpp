// Arithmetic and logic.
#include <array>

#include "ir/simplify.h"
#include "lower/moves.h"
#include "ops/families.h"
#include "ops/text/strings.h"

namespace headrace::ops {
namespace {

template <MapOp kOp>
Value lower_unary(const Node& node) {
  return map(kOp, {node.input(0)});
}

// Before opset 7, the second operand may be aligned at `axis` instead of at the end.
Value second_operand(const Node& node) {
  if (!node.flag_attr("broadcast") || !node.has_attr("axis")) return node.input(1);
  const int rank = node.input(0).rank();
  return with_rank(node.input(1), rank - node.axis_attr("axis", rank, 0));
}

template <MapOp kOp>
Value lower_binary(const Node& node) {
  return map(kOp, {node.input(0), second_operand(node)});
}

template <MapOp kOp>
Value lower_mirrored(const Node& node) {
  return map(kOp, {second_operand(node), node.input(0)});
}

template <MapOp kOp>
Value lower_variadic(const Node& node) {
  Value result;
  for (const Value& x : node.inputs()) result = result ? map(kOp, {result, x}) : x;
  return result;
}

Value lower_mean(const Node& node) {
  return lower_variadic<MapOp::add>(node) / static_cast<double>(node.inputs().size());
}

Value lower_reciprocal(const Node& node) { return 1 / node.input(0); }

// Opsets 9 to 12 allow integers.
Value lower_erf(const Node& node) {
  const Value& x = node.input(0);
  return cast(map(MapOp::erf, {is_float(x.dtype()) ? x : as_reals(x)}), x.dtype());
}

/// A type that holds both a base and an exponent.
DType power_type(const Value& base, const Value& exponent) {
  const auto number = uniform_number(exponent);
  const bool fits = number && number == uniform_number(like(base, *number));
  if (fits || base.dtype() == exponent.dtype()) return base.dtype();
  if (is_float(base.dtype())) return accumulation_type(base.dtype());
  return is_float(exponent.dtype()) ? DType::f64 : DType::i64;
}

Value lower_pow(const Node& node) {
  const Value& base = node.input(0);
  const Value exponent = second_operand(node);
  const DType common = power_type(base, exponent);
  return cast(map(MapOp::power, {cast(base, common), cast(exponent, common)}), base.dtype());
}

Value lower_mod(const Node& node) {
  const Value &a = node.input(0), &b = node.input(1);
  if (node.flag_attr("fmod")) return map(MapOp::remainder, {a, b});
  const Value rest = floor_mod(a, b);
  // Even a zero takes the sign of the divisor.
  return is_float(a.dtype()) ? abs(rest) * map(MapOp::sign, {b}) : rest;
}

Value lower_bit_shift(const Node& node) {
  node.attr<std::string>("direction");
  const bool left = node.choice_attr("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return map(left ? MapOp::shift_left : MapOp::shift_right, {node.input(0), node.input(1)});
}

Value lower_equal(const Node& node) {
  if (node.any_input(0).dtype() == DType::string) return equal_strings(node);
  return lower_binary<MapOp::equal>(node);
}

Value lower_is_nan(const Node& node) { return map(MapOp::is_nan, {node.numbers(0)}); }

Value lower_is_inf(const Node& node) {
  const Value x = node.numbers(0);
  const auto detect = [&](std::string_view name, double infinity) {
    return node.flag_attr(name, true) ? equal(x, like(x, infinity))
                                      : filled(x.shape(), 0, DType::boolean);
  };
  return detect("detect_negative", -kInfinity) | detect("detect_positive", kInfinity);
}

Value lower_clip(const Node& node) {
  const auto limited = [&](const Value& x, MapOp op, std::string_view name, size_t index) {
    const auto number = node.find_attr<float>(name);
    const Value limit = number ? like(x, *number) : node.optional_input(index);
    return limit ? map(op, {x, as_scalar(limit)}) : x;
  };
  return limited(limited(node.input(0), MapOp::maximum, "min", 1), MapOp::minimum, "max", 2);
}

Value lower_where(const Node& node) { return select(node.input(0), node.input(1), node.input(2)); }

Value lower_identity(const Node& node) { return node.any_input(0); }

constexpr std::string_view kAlignment = "broadcast axis";

constexpr auto kOperators = std::to_array<Operator>({
    {"Abs", lower_unary<MapOp::abs>},
    {"Acos", lower_unary<MapOp::acos>},
    {"Acosh", lower_unary<MapOp::acosh>},
    {"Add", lower_binary<MapOp::add>, 2, kAlignment},
    {"And", lower_binary<MapOp::bit_and>, 2, kAlignment},
    {"Asin", lower_unary<MapOp::asin>},
    {"Asinh", lower_unary<MapOp::asinh>},
    {"Atan", lower_unary<MapOp::atan>},
    {"Atanh", lower_unary<MapOp::atanh>},
    {"BitShift", lower_bit_shift, 2, "direction"},
    {"BitwiseAnd", lower_binary<MapOp::bit_and>, 2},
    {"BitwiseNot", lower_unary<MapOp::bit_not>},
    {"BitwiseOr", lower_binary<MapOp::bit_or>, 2},
    {"BitwiseXor", lower_binary<MapOp::bit_xor>, 2},
    {"Ceil", lower_unary<MapOp::ceil>},
    {"Clip", lower_clip, 3, "min max"},
    {"Cos", lower_unary<MapOp::cos>},
    {"Cosh", lower_unary<MapOp::cosh>},
    {"Div", lower_binary<MapOp::divide>, 2, kAlignment},
    {"Equal", lower_equal, 2, kAlignment},
    {"Erf", lower_erf},
    {"Exp", lower_unary<MapOp::exp>},
    {"Expm1", lower_unary<MapOp::expm1>},
    {"Floor", lower_unary<MapOp::floor>},
    {"Greater", lower_mirrored<MapOp::less>, 2, kAlignment},
    {"GreaterOrEqual", lower_mirrored<MapOp::less_equal>, 2},
    {"Identity", lower_identity},
    {"IsInf", lower_is_inf, 1, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan},
    {"Less", lower_binary<MapOp::less>, 2, kAlignment},
    {"LessOrEqual", lower_binary<MapOp::less_equal>, 2},
    {"Log", lower_unary<MapOp::log>},
    {"Log1p", lower_unary<MapOp::log1p>},
    {"Max", lower_variadic<MapOp::maximum>, kVariadic},
    {"Mean", lower_mean, kVariadic},
    {"Min", lower_variadic<MapOp::minimum>, kVariadic},
    {"Mod", lower_mod, 2, "fmod"},
    {"Mul", lower_binary<MapOp::multiply>, 2, kAlignment},
    {"Neg", lower_unary<MapOp::negate>},
    {"Not", lower_unary<MapOp::bit_not>},
    {"Or", lower_binary<MapOp::bit_or>, 2, kAlignment},
    {"Pow", lower_pow, 2, kAlignment},
    {"Reciprocal", lower_reciprocal},
    {"Round", lower_unary<MapOp::round>},
    {"Sigmoid", lower_unary<MapOp::sigmoid>},
    {"Sign", lower_unary<MapOp::sign>},
    {"Sin", lower_unary<MapOp::sin>},
    {"Sinh", lower_unary<MapOp::sinh>},
    {"Sqrt", lower_unary<MapOp::sqrt>},
    {"Sub", lower_binary<MapOp::subtract>, 2, kAlignment},
    {"Sum", lower_variadic<MapOp::add>, kVariadic},
    {"Tan", lower_unary<MapOp::tan>},
    {"Tanh", lower_unary<MapOp::tanh>},
    {"Where", moving<lower_where>, 3},
    {"Xor", lower_binary<MapOp::bit_xor>, 2, kAlignment},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace headrace::ops

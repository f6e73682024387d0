// Folds what surrounds a quantize into its operands: scales before it, and a sign flip after it.
#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Whether `x` is an int8 matmul's sums as floats, less the zero points' terms.
bool is_int8_sum(const Value& x) {
  if (!x.is(MapOp::cast)) return false;
  const Value* sums = &x.input(0);
  while (sums->is(MapOp::subtract)) sums = &sums->input(0);
  return sums->dtype() == DType::i32 && (sums->is<ir::MatMul>() || sums->is<ir::Conv>());
}

bool is_with_constant(const Value& x, MapOp op) {
  return x.is(op) && unbroadcast(x.input(1)).is_constant();
}

Value fold(const Value& value) {
  if (!value.is(MapOp::quantize)) return {};
  const Value &real = value.input(0), &step = value.input(1);
  const bool has_bias = is_with_constant(real, MapOp::add);
  const Value& scaled = has_bias ? real.input(0) : real;
  if (!std::isnormal(static_cast<float>(uniform_number(step).value_or(0))) ||
      !is_with_constant(scaled, MapOp::multiply) || !is_int8_sum(scaled.input(0))) {
    return {};
  }
  const Value steps = scaled.input(0) * (scaled.input(1) / step);
  const Value one = broadcast_to(ir::scalar(1, DType::f32), value.shape());
  return with_inputs(value, {has_bias ? steps + real.input(1) / step : steps, one, value.input(2)});
}

/// Whether `value` turns quantized int8 into uint8 by a flip of the top bit, as ir/quantized.cpp
/// does.
bool flips_quantized_sign(const Value& value) {
  if (!value.is(MapOp::bit_xor) || value.dtype() != DType::u8) return false;
  const Value& bits = value.input(0);
  return uniform_number(value.input(1)) == 128 && bits.is(MapOp::cast) &&
         bits.input(0).is(MapOp::quantize);
}

}  // namespace

Values fold_requantization_scales(const Values& outputs) { return rewrite(outputs, fold); }

Values fold_sign_flips(const Values& outputs) {
  if (std::ranges::none_of(topological_order(outputs), flips_quantized_sign)) return outputs;
  const Uses uses(outputs);
  return replace(outputs, [&](const Value& value) -> Value {
    if (!flips_quantized_sign(value)) return {};
    const Value &bits = value.input(0), &signed_values = bits.input(0);
    if (!uses.is_private(bits) || !uses.is_private(signed_values)) return {};
    Values operands = signed_values.inputs();
    operands.back() = operands.back() + 128;
    return apply(signed_values.primitive(), std::move(operands), DType::u8, value.shape());
  });
}

}  // namespace headrace::passes

#include <cmath>

#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Whether `x` is the sums of a product of bytes as floats, less what the zero points gave.
bool is_summed_bytes(const Value& x) {
  if (!x.is(MapOp::cast)) return false;
  const Value* sums = &x.input(0);
  while (sums->is(MapOp::subtract)) sums = &sums->input(0);
  return sums->dtype() == DType::i32 && (sums->is<ir::MatMul>() || sums->is<ir::Conv>());
}

bool is_with_constant(const Value& x, MapOp op) {
  return x.is(op) && unbroadcast(x.input(1)).is_constant();
}

Value fold(const Value& value) {
  if (!value.is(MapOp::round) || value.dtype() != DType::f32 || !value.input(0).is(MapOp::divide))
    return {};
  const Value &real = value.input(0).input(0), &step = value.input(0).input(1);
  const bool has_bias = is_with_constant(real, MapOp::add);
  const Value& scaled = has_bias ? real.input(0) : real;
  if (!std::isnormal(static_cast<float>(uniform_number(step).value_or(0))) ||
      !is_with_constant(scaled, MapOp::multiply) || !is_summed_bytes(scaled.input(0))) {
    return {};
  }
  const Value steps = scaled.input(0) * (scaled.input(1) / step);
  return with_inputs(value, {has_bias ? steps + real.input(1) / step : steps});
}

}  // namespace

Values fold_scales(const Values& outputs) { return rewrite(outputs, fold); }

}  // namespace headrace::passes

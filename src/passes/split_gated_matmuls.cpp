#include <algorithm>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Whether `value` is half of another's columns, and only maps read it.
bool is_gated_half(const Value& value, const Uses& uses) {
  const auto* cut = value.as<ir::Slice>();
  return cut != nullptr && cut->axis == value.rank() - 1 && cut->step == 1 &&
         cut->start.is_constant() && value.dim(-1).is_constant() &&
         same(2 * value.dim(-1), value.input(0).dim(-1)) && !uses.is_output(value) &&
         std::ranges::all_of(uses.users(value), &Value::is<ir::Map>);
}

/// Those columns of `value`, from the same columns of its weights. No value unless it is a float
/// matmul with constant weights, perhaps with a bias and reshaped, that serves nothing else.
Value from_own_weights(const Value& value, const Dim& start, const Dim& count, const Uses& uses,
                       int depth = 0) {
  const auto columns = [&](const Value& x, int axis) { return slice(x, axis, start, count); };
  Shape shape = value.shape();
  shape.back() = count;
  Values inputs = value.inputs();
  constexpr int kMostMaps = 4;
  if (depth > kMostMaps) return {};
  if (value.is<ir::MatMul>() || value.is<ir::BlockMatMul>()) {
    if (value.rank() != 2 || !inputs[1].is_constant() ||
        accumulation_type(inputs[0].dtype()) != DType::f32)
      return {};
    for (size_t k = 1; k < inputs.size(); ++k)
      inputs[k] = columns(inputs[k], value.is<ir::MatMul>() ? 1 : 0);
    return apply(value.primitive(), inputs, value.dtype(), shape);
  }
  const bool keeps_columns =
      value.is<ir::Reshape>() && inputs[0].rank() > 0 && same(inputs[0].dim(-1), value.dim(-1));
  if (!keeps_columns && !value.is(MapOp::add)) return {};
  for (Value& input : inputs) {
    if (unbroadcast(input).is_constant()) {
      input = columns(input, input.rank() - 1);
    } else {
      input =
          uses.is_private(input) ? from_own_weights(input, start, count, uses, depth + 1) : Value();
    }
    if (!input) return {};
  }
  return apply(value.primitive(), inputs, value.dtype(), shape);
}

}  // namespace

Values split_gated_matmuls(const Values& outputs) {
  if (!contains<ir::Slice>(outputs)) return outputs;
  const Uses uses(outputs);
  const auto is_half = [&](const Value& value) { return is_gated_half(value, uses); };
  return replace(outputs, [&](const Value& value) -> Value {
    if (!is_half(value)) return {};
    const Value& whole = value.input(0);
    const Values& halves = uses.users(whole);
    if (halves.size() != 2 || !std::ranges::all_of(halves, is_half) || uses.is_output(whole))
      return {};
    return from_own_weights(whole, value.as<ir::Slice>()->start, value.dim(-1), uses);
  });
}

}  // namespace headrace::passes

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// `value` before any axes of size 1 were put in front of it.
Value without_leading_ones(const Value& value) {
  if (!value.is<ir::Reshape>() || value.rank() < value.input(0).rank()) return value;
  Shape aligned = value.input(0).shape();
  aligned.insert(aligned.begin(), value.shape().size() - aligned.size(), 1);
  return same(aligned, value.shape()) ? value.input(0) : value;
}

// Made directly, since the simplifier would hoist the broadcast out again.
Value repeated_gather(const Value& source, const Shape& shape) {
  const Value gather = without_leading_ones(source);
  Values inputs;
  for (const Value& input : gather.inputs()) {
    Shape aligned = input.shape();
    aligned.insert(aligned.begin(), shape.size() - gather.shape().size(), 1);
    std::ranges::copy(source.shape(), aligned.begin());  // It has the 1s that are repeated.
    Shape wider = aligned;
    std::ranges::copy(shape, wider.begin());
    const Value once = apply(ir::Reshape{}, {input}, input.dtype(), std::move(aligned));
    inputs.push_back(apply(ir::Broadcast{}, {once}, input.dtype(), std::move(wider)));
  }
  const Value repeated(ir::Gather{}, std::move(inputs), gather.dtype(), shape);
  repeated.attribute_to(gather.origin());
  return repeated;
}

bool copies_rows(const Value& gather) {
  const auto is_same_along_rows = [](const Value& index) {
    return unbroadcast(index).dim(-1).is(1);
  };
  return gather.rank() > 0 && !gather.dim(-1).is(1) &&
         std::ranges::all_of(std::span(gather.inputs()).subspan(1), is_same_along_rows);
}

}  // namespace

Values gather_before_casting(const Values& outputs) {
  return rewrite(outputs, [](const Value& value) -> Value {
    if (!value.is<ir::Gather>()) return {};
    const Value& source = view_base(value.input(0));
    if (!source.is(MapOp::cast) || source.is_constant()) return {};
    Values inputs = value.inputs();
    inputs.front() = same_views_of(value.input(0), source.input(0));
    return cast(apply(ir::Gather{}, std::move(inputs), source.input(0).dtype(), value.shape()),
                value.dtype());
  });
}

Values repeat_gathers(const Values& outputs) {
  if (!contains<ir::Gather>(outputs)) return outputs;
  const Uses uses(outputs);
  const auto is_worth_repeating = [&](const Value& value) {
    if (!value.is<ir::Broadcast>() || value.is_constant() || !uses.is_private(value)) return false;
    const Value source = without_leading_ones(value.input(0));
    return source.is<ir::Gather>() && uses.is_private(value.input(0)) && uses.is_private(source) &&
           copies_rows(source) && uses.users(value).front().is<ir::Map>();
  };
  // Not `rewrite`, which simplifies what it rebuilds.
  ir::ValueMap<Value> done;
  for (const Value& value : uses.order()) {
    Values inputs;
    for (const Value& input : value.inputs()) inputs.push_back(done.at(input));
    Value result = value;
    if (is_worth_repeating(value)) {
      result = repeated_gather(inputs.front(), value.shape());
    } else if (inputs != value.inputs()) {
      result = Value(value.primitive(), std::move(inputs), value.dtype(), value.shape());
      result.attribute_to(value.origin());
    }
    done[value] = result;
  }
  Values results;
  for (const Value& output : outputs) results.push_back(done.at(output));
  return results;
}

}  // namespace headrace::passes

#include "passes/rewrite.h"

#include <algorithm>
#include <utility>

#include "ir/simplify.h"

namespace headrace::passes {
namespace {

Value rebuilt(const Value& value, const ir::ValueMap<Value>& done) {
  Values inputs;
  for (const Value& input : value.inputs()) inputs.push_back(done.at(input));
  return with_inputs(value, std::move(inputs));
}

/// `answer` with the values of the old graph beneath it replaced. Only its top is new, so this
/// recurses only as deep as a rule builds.
Value translated(const Value& answer, ir::ValueMap<Value>& done) {
  if (const Value* found = done.find(answer)) return *found;
  for (const Value& input : answer.inputs()) translated(input, done);
  return done[answer] = rebuilt(answer, done);
}

Values look_up(Values values, const ir::ValueMap<Value>& done) {
  for (Value& value : values) value = done.at(value);
  return values;
}

}  // namespace

Uses::Uses(const Values& outputs) {
  ir::walk(outputs, [&](const Value& value) {
    order_.push_back(value);
    entries_[value];
    for (const Value& input : value.inputs()) entries_[input].users.push_back(value);
  });
  for (const Value& output : outputs) entries_[output].is_output = true;
}

bool Uses::is_private(const Value& value) const {
  const Values& readers = users(value);
  return !is_output(value) && std::ranges::count(readers, readers.front()) == std::ssize(readers);
}

// Most passes change little, and a map of every value of a large graph would not fit in cache.
Values rewrite(const Values& outputs, const Rule& rule) {
  ir::ValueMap<Value> changed;
  const auto updated = [&](Values values) {
    for (Value& value : values) {
      if (const Value* found = changed.find(value)) value = *found;
    }
    return values;
  };
  ir::walk(outputs, [&](const Value& value) {
    Value result = changed.empty() ? value : with_inputs(value, updated(value.inputs()));
    if (const Value better = result.is_constant() ? Value() : rule(result)) {
      result = in_place_of(result, better);
      result.attribute_to(value.origin());
    }
    if (!(result == value)) changed[value] = std::move(result);
  });
  return updated(outputs);
}

Values replace(const Values& outputs, const Rule& rule) {
  ir::ValueMap<Value> done;
  ir::walk(outputs, [&](const Value& value) {
    const Value answer = value.is_constant() ? Value() : rule(value);
    if (answer) answer.attribute_to(value.origin());
    Value result = answer ? in_place_of(value, translated(answer, done)) : rebuilt(value, done);
    done[value] = std::move(result);
  });
  return look_up(outputs, done);
}

Value view_like(const Value& view, const Value& x) {
  return apply(view.primitive(), {x}, x.dtype(), view.shape());
}

Value same_views_of(const Value& view, const Value& base) {
  return view.is_view() ? view_like(view, same_views_of(view.input(0), base)) : base;
}

}  // namespace headrace::passes

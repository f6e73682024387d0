// Identities of maps and gathers. Each is exact: none changes a NaN, a signed zero or a rounding.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

bool is_number(const Value& value, double number) { return uniform_number(value) == number; }

bool holds_every_value_of(DType wide, DType narrow) {
  if (narrow == DType::boolean) return true;
  if (is_float(wide) != is_float(narrow) || wide == DType::boolean) return false;
  return size_of(wide) > size_of(narrow) && (!is_unsigned(wide) || is_unsigned(narrow));
}

Value drop_identity(const Value& value, MapOp op) {
  const Value& a = value.input(0);
  const Value& b = value.inputs().back();
  const bool logical = value.dtype() == DType::boolean;
  const auto other_than = [&](double neutral) {
    if (is_number(a, neutral)) return b;
    return is_number(b, neutral) ? a : Value();
  };
  switch (op) {
    case MapOp::cast:
      if (a.dtype() == value.dtype()) return a;
      if (a.is(MapOp::cast) && a.input(0).dtype() == value.dtype() &&
          holds_every_value_of(a.dtype(), value.dtype())) {
        return a.input(0);
      }
      return {};
    case MapOp::add: return is_integer(value.dtype()) ? other_than(0) : Value();
    case MapOp::subtract: return is_integer(value.dtype()) && is_number(b, 0) ? a : Value();
    case MapOp::multiply: return other_than(1);
    case MapOp::divide: return is_number(b, 1) ? a : Value();
    case MapOp::power:
      if (is_number(b, 2)) return apply(Map{MapOp::multiply}, {a, a}, a.dtype(), value.shape());
      return is_number(b, 1) ? a : Value();
    case MapOp::bit_and: return logical ? other_than(1) : Value();
    case MapOp::bit_or: return other_than(0);
    case MapOp::bit_not: return a.is(MapOp::bit_not) ? a.input(0) : Value();
    case MapOp::select:
      if (is_number(a, 1)) return value.input(1);
      return is_number(a, 0) ? b : Value();
    default: return {};
  }
}

// Exporters start a mask from `0 <= position`, which would make it vary along the queries.
Value drop_true_comparison(const Value& value) {
  if (!value.is(MapOp::less_equal) || !is_number(value.input(0), 0)) return {};
  if (!view_base(value.input(1)).is<Iota>()) return {};
  return broadcast_to(integer_scalar(1, DType::boolean), value.shape());
}

// Picking one known position is a slice.
Value gather_as_slice(const Value& value) {
  if (!value.is<Gather>() || value.inputs().size() != 2) return {};
  const auto known = known_sizes(unbroadcast(value.input(1)));
  if (!known || known->size() != 1) return {};
  const Value& data = value.input(0);
  const Dim& size = data.dim(-1);
  const Dim index = provably_at_most(known->front(), -1) ? known->front() + size : known->front();
  if (!provably_at_most(0, index) || !provably_at_most(index + 1, size)) return {};
  return apply(Reshape{}, {slice(data, data.rank() - 1, index, 1)}, value.dtype(), value.shape());
}

Value hoist_broadcast(const Value& value) {
  Shape varying = value.shape();
  bool repeats = false;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const auto is_repeated = [&](const Value& x) { return unbroadcast(x).dim(axis).is(1); };
    if (!varying[axis].is(1) && std::ranges::all_of(value.inputs(), is_repeated)) {
      varying[axis] = 1;
      repeats = true;
    }
  }
  if (!repeats) return {};
  std::vector<Value> inputs;
  for (const Value& x : value.inputs()) {
    Shape shape = x.shape();
    std::ranges::copy(varying, shape.begin());
    inputs.push_back(apply(Broadcast{}, {unbroadcast(x)}, x.dtype(), std::move(shape)));
  }
  const Value once = apply(value.primitive(), std::move(inputs), value.dtype(), varying);
  return apply(Broadcast{}, {once}, value.dtype(), value.shape());
}

}  // namespace

Value simplify_elementwise(const Value& value) {
  if (const auto* map = value.as<Map>()) {
    if (Value simpler = drop_identity(value, map->op)) return simpler;
  }
  for (const auto rule : {hoist_broadcast, drop_true_comparison, gather_as_slice}) {
    if (Value simpler = rule(value)) return simpler;
  }
  return {};
}

}  // namespace headrace::ir

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// What `first` and `second` are the halves of, along their last axis; else no value.
Value whole_of(const Value& first, const Value& second) {
  if (first.is<ir::Permute>() && second.is<ir::Permute>()) {
    const ir::Axes& order = first.as<ir::Permute>()->order;
    if (order != second.as<ir::Permute>()->order || order.back() != first.rank() - 1) return {};
    const Value whole = whole_of(first.input(0), second.input(0));
    return whole ? permute(whole, order) : Value();
  }
  const auto is_half_from = [&](const Value& part, const Dim& start) {
    const auto* cut = part.as<ir::Slice>();
    return cut != nullptr && cut->axis == part.rank() - 1 && cut->step == 1 &&
           same(cut->start, start) && same(part.dim(-1) * 2, part.input(0).dim(-1));
  };
  const bool are_halves = is_half_from(first, 0) && is_half_from(second, first.dim(-1)) &&
                          first.input(0) == second.input(0);
  return are_halves ? first.input(0) : Value();
}

/// `x`, if `value` is `concat(-second half of x, first half of x)`.
Value before_quarter_turn(const Value& value) {
  const auto* concat = value.as<ir::Concat>();
  const bool fits = concat != nullptr && concat->axis == value.rank() - 1 &&
                    value.inputs().size() == 2 && value.input(0).is(MapOp::negate);
  return fits ? whole_of(value.input(1), value.input(0).input(0)) : Value();
}

/// `straight + quarter turn of x * sine`, with the halves on an axis of their own.
Value by_halves(const Value& straight, const Value& x, const Value& sine) {
  Shape shape = x.shape();
  shape.back() = 2;
  shape.push_back(floor_div(x.dim(-1), 2));
  const auto split = [&](const Value& y) { return apply(ir::Reshape{}, {y}, y.dtype(), shape); };
  const Value signs = ir::constant(from_reals(x.dtype(), {2, 1}, std::array{-1.0, 1.0}));
  const Value turned = slice(split(x), x.rank() - 1, 1, 2, -1) * signs;
  const Value sum = split(straight.input(0)) * split(straight.input(1)) + turned * split(sine);
  return apply(ir::Reshape{}, {sum}, x.dtype(), straight.shape());
}

Value recognise(const Value& value) {
  const auto is_product = [](const Value& term) { return term.is(MapOp::multiply); };
  if (!value.is(MapOp::add) || !is_float(value.dtype()) ||
      !std::ranges::all_of(value.inputs(), is_product)) {
    return {};
  }
  for (const size_t term : {0, 1}) {
    for (const size_t side : {0, 1}) {
      const Value x = before_quarter_turn(value.input(term).input(side));
      if (x && x.dim(-1).is_constant() && same(x.shape(), value.shape())) {
        return by_halves(value.input(1 - term), x, value.input(term).input(1 - side));
      }
    }
  }
  return {};
}

}  // namespace

Values recognise_rotations(const Values& outputs) { return rewrite(outputs, recognise); }

}  // namespace headrace::passes

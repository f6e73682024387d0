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

// `x * cosine + quarter turn of x * sine` is each half of `x` times a table. Layers share those.
Value by_halves(const Value& x, const Value& cosine, const Value& sine) {
  const int axis = x.rank() - 1;
  Shape shape = x.shape();
  shape.back() = 2;
  shape.push_back(floor_div(x.dim(-1), 2));
  const auto split = [&](const Value& y) { return apply(ir::Reshape{}, {y}, y.dtype(), shape); };
  const Value is_second =
      ir::constant(from_integers(DType::boolean, {2, 1}, std::array<int64_t, 2>{0, 1}));
  const Value sum = slice(split(x), axis, 0, 1) * select(is_second, split(sine), split(cosine)) +
                    slice(split(x), axis, 1, 1) * select(is_second, split(cosine), -split(sine));
  return apply(ir::Reshape{}, {sum}, x.dtype(), x.shape());
}

Value recognise(const Value& value) {
  const auto is_product = [](const Value& term) { return term.is(MapOp::multiply); };
  if (!value.is(MapOp::add) || !is_float(value.dtype()) ||
      !std::ranges::all_of(value.inputs(), is_product)) {
    return {};
  }
  for (const size_t term : {0, 1}) {
    const Values& turned = value.input(term).inputs();
    const Values& straight = value.input(1 - term).inputs();
    for (const size_t side : {0, 1}) {
      const Value x = before_quarter_turn(turned[side]);
      if (!x || !x.dim(-1).is_constant() || std::ranges::count(straight, x) == 0) continue;
      return by_halves(x, straight[straight[0] == x ? 1 : 0], turned[1 - side]);
    }
  }
  return {};
}

}  // namespace

Values recognise_rope(const Values& outputs) { return rewrite(outputs, recognise); }

}  // namespace headrace::passes

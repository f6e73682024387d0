// Operators that only move elements work on every type of array, by one formula.
#pragma once

#include <functional>

#include "lower/node.h"

namespace headrace::lower {

/// `formula` on stand-ins for the inputs that primitives do not compute on: the bits of a small
/// type, and the positions of strings or complex numbers, which the host then looks up.
Values move_elements(const Node& node, const std::function<Values(const Node&)>& formula);

/// For the operator table: a formula whose every output holds elements of its inputs, or zeros.
template <auto kFormula>
Values moving(const Node& node) {
  return move_elements(node, [](const Node& plain) { return Values{kFormula(plain)}; });
}

/// `ir::move_axis` for any type, after reversing that axis if `reversed`.
Value with_axis_moved(const Node& node, const Value& x, int from, int to, bool reversed = false);

/// `ir::take` from a vector of any type, at positions that are known to be within it.
Value take_elements(const Node& node, const Value& vector, const Value& positions);

}  // namespace headrace::lower

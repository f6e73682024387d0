#include <array>

#include "ops/operators.h"

namespace headrace::ops {
namespace {

using ir::MapOp;

template <MapOp kOp>
Value lower_unary(const Node& node) {
  return map(kOp, {node.input(0)});
}

template <MapOp kOp>
Value lower_binary(const Node& node) {
  return map(kOp, {node.input(0), node.input(1)});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Add", lower_binary<MapOp::add>, 7},
    {"Neg", lower_unary<MapOp::negate>},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace headrace::ops

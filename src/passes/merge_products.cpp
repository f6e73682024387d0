#include <algorithm>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// A product with constant weights, and the bias that is added to it, if any.
struct Projection {
  Value result;
  Value weights;
  Value bias;
};

Value row_bias(const Value& sum, const Value& product) {
  if (!sum.is(MapOp::add)) return {};
  const Value& bias = unbroadcast(sum.input(sum.input(0) == product ? 1 : 0));
  const bool is_row = bias.dim(0).is(1) && same(bias.dim(1), product.dim(1));
  return bias.is_constant() && is_row ? bias : Value();
}

std::vector<Projection> projections_of(const Value& x, const Uses& uses) {
  std::vector<Projection> projections;
  for (const Value& user : uses.users(x)) {
    if (!user.is<ir::MatMul>() || user.rank() != 2 || !user.input(1).is_constant()) continue;
    Projection projection{user, user.input(1), {}};
    if (uses.is_private(user)) {
      const Value& sum = uses.users(user).front();
      if (const Value bias = row_bias(sum, user)) projection = {sum, user.input(1), bias};
    }
    // Merging leaves strided results, so keep apart those that gain more from their own epilogue.
    const Values& readers = uses.users(projection.result);
    if (!uses.is_output(projection.result) && std::ranges::none_of(readers, &Value::is<ir::Map>)) {
      projections.push_back(projection);
    }
  }
  return projections;
}

void merge(const Value& x, const std::vector<Projection>& projections,
           ir::ValueMap<Value>& merged) {
  Values weights, biases;
  for (const auto& [result, matrix, bias] : projections) {
    weights.push_back(matrix);
    // Adding minus zero changes no value.
    biases.push_back(bias ? bias : broadcast_to(ir::scalar(-0.0, x.dtype()), {1, matrix.dim(1)}));
  }
  Value all = matmul(x, concat(weights, 1));
  if (std::ranges::any_of(projections, [](const Projection& p) { return bool(p.bias); })) {
    all = all + concat(biases, 1);
  }
  Dim start = 0;
  for (const Projection& projection : projections) {
    merged[projection.result] = slice(all, 1, start, projection.weights.dim(1));
    start = start + projection.weights.dim(1);
  }
}

}  // namespace

Values merge_products(const Values& outputs) {
  const Uses uses(outputs);
  ir::ValueMap<Value> merged;
  for (const Value& x : uses.order()) {
    if (x.is_constant() || !is_float(x.dtype())) continue;
    const std::vector<Projection> projections = projections_of(x, uses);
    if (projections.size() > 1) merge(x, projections, merged);
  }
  return replace(outputs, [&](const Value& value) {
    const auto found = merged.find(value);
    return found == merged.end() ? Value() : found->second;
  });
}

}  // namespace headrace::passes

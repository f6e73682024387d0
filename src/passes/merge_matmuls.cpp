#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// A matmul with constant weights, and the maps that follow it and are the same for every row:
/// a bias, or the zero points and scales of a quantized one.
struct Projection {
  Value matmul;
  Values maps = {};  ///< Each reads the one before. The bias is not among them.
  Value bias = {};
  Value result;
};

bool is_row(const Value& x) { return unbroadcast(x).dim(0).is(1); }

/// The operand of `map` that is not `x`; no value if there is none.
Value other_operand(const Value& map, const Value& x) {
  return map.inputs().size() == 2 ? map.input(map.input(0) == x ? 1 : 0) : Value();
}

Projection projection_from(const Value& matmul, const Uses& uses) {
  Projection projection{.matmul = matmul, .result = matmul};
  while (!projection.bias && uses.is_private(projection.result)) {
    const Value& next = uses.users(projection.result).front();
    const Value other = other_operand(next, projection.result);
    if (!next.is(MapOp::cast) && !(next.is<ir::Map>() && other && is_row(other))) break;
    if (next.is(MapOp::add) && is_float(next.dtype()) && unbroadcast(other).is_constant()) {
      projection.bias = other;
    } else if (is_float(matmul.input(0).dtype())) {
      break;
    } else {
      projection.maps.push_back(next);
    }
    projection.result = next;
  }
  return projection;
}

/// Projections with equal keys do the same work on different constants.
Key key_of_work(const Projection& projection) {
  const Value& matmul = projection.matmul;
  Key key = key_of_primitive(matmul.primitive());
  if (matmul.is<ir::BlockMatMul>())
    key = key_of(key, matmul.input(2).dtype(), matmul.input(2).dim(1), matmul.input(1).dim(1));
  const Value* before = &matmul;
  for (const Value& map : projection.maps) {
    key = key_of(key, map.as<ir::Map>()->op, map.dtype(), map.input(0) == *before);
    before = &map;
  }
  return key;
}

/// The `[1, columns]` that `parts` make side by side; no value if that would take a step.
Value joined_rows(const Values& parts) {
  const auto each = [&](const auto& row_of) {
    Values rows;
    for (const Value& part : parts)
      rows.push_back(broadcast_to(row_of(unbroadcast(part)), {1, part.dim(1)}));
    return rows;
  };
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(parts, holds, ir::unbroadcast);
  };
  const Value& first = unbroadcast(parts.front());
  if (first.dim(1).is(1) && all([&](const Value& x) { return x == first; })) return first;
  if (all(&Value::is_constant)) return concat(each(std::identity()), 1);
  // Dynamic quantization multiplies one computed number into constant rows.
  const auto is_scaled = [](const Value& x) {
    return (x.is<ir::Reshape>() ? x.input(0) : x).is(MapOp::multiply);
  };
  if (!all(is_scaled)) return {};
  const auto factor = [&](size_t side) {
    return joined_rows(each([&](const Value& x) {
      return x.is<ir::Reshape>() ? view_like(x, x.input(0).input(side)) : x.input(side);
    }));
  };
  const Value a = factor(0), b = factor(1);
  return a && b ? a * b : Value();
}

Value merged_matmul(const std::vector<Projection>& projections) {
  const Value& first = projections.front().matmul;
  const int column_axis = first.is<ir::MatMul>() ? 1 : 0;
  Values inputs = first.inputs();
  for (size_t i = 1; i < inputs.size(); ++i) {
    Values parts;
    for (const Projection& projection : projections) parts.push_back(projection.matmul.input(i));
    inputs[i] = concat(parts, column_axis);
    // Kernels gain from knowing that all have one zero point.
    const auto number = ir::uniform_number(parts.front());
    if (number && std::ranges::count(parts, number, ir::uniform_number) == std::ssize(parts))
      inputs[i] = broadcast_to(ir::scalar(*number, inputs[i].dtype()), inputs[i].shape());
  }
  return apply(first.primitive(), inputs, first.dtype(),
               {first.dim(0), inputs[1].dim(column_axis)});
}

Value merged(const std::vector<Projection>& projections) {
  const auto join = [&](const auto& part_of) {
    Values parts;
    for (const Projection& projection : projections) parts.push_back(part_of(projection));
    return joined_rows(parts);
  };
  const Projection& first = projections.front();
  Value all = merged_matmul(projections);
  for (size_t i = 0; i < first.maps.size(); ++i) {
    const Value& map = first.maps[i];
    if (map.is(MapOp::cast)) {
      all = cast(all, map.dtype());
      continue;
    }
    const auto before = [&](const Projection& p) { return i == 0 ? p.matmul : p.maps[i - 1]; };
    const Value row =
        join([&](const Projection& p) { return other_operand(p.maps[i], before(p)); });
    if (!row) return {};
    all = ir::map(map.as<ir::Map>()->op,
                  map.input(0) == before(first) ? Values{all, row} : Values{row, all});
  }
  if (std::ranges::none_of(projections, [](const Projection& p) { return bool(p.bias); }))
    return all;
  // Adding minus zero changes no value.
  return all + join([&](const Projection& p) {
           return p.bias ? p.bias
                         : broadcast_to(ir::scalar(-0.0, all.dtype()), {1, p.matmul.dim(1)});
         });
}

std::map<Key, std::vector<Projection>> projections_of(const Value& x, const Uses& uses) {
  std::map<Key, std::vector<Projection>> by_work;
  for (const Value& user : uses.users(x)) {
    const bool multiplies = user.is<ir::MatMul>() || user.is<ir::BlockMatMul>();
    if (!multiplies || user.rank() != 2 || !user.input(1).is_constant()) continue;
    Projection projection = projection_from(user, uses);
    // Merging leaves strided results, so keep apart those that gain more from their own epilogue.
    const Values& readers = uses.users(projection.result);
    if (!uses.is_output(projection.result) && std::ranges::none_of(readers, &Value::is<ir::Map>))
      by_work[key_of_work(projection)].push_back(std::move(projection));
  }
  return by_work;
}

}  // namespace

Values merge_matmuls(const Values& outputs) {
  const Uses uses(outputs);
  ir::ValueMap<Value> parts;
  for (const Value& x : uses.order()) {
    if (x.is_constant()) continue;
    for (const auto& [work, projections] : projections_of(x, uses)) {
      const Value all = projections.size() > 1 ? merged(projections) : Value();
      if (!all) continue;
      Dim start = 0;
      for (const Projection& projection : projections) {
        parts[projection.result] = slice(all, 1, start, projection.matmul.dim(1));
        start = start + projection.matmul.dim(1);
      }
    }
  }
  if (parts.empty()) return outputs;
  return replace(outputs, [&](const Value& value) {
    const Value* found = parts.find(value);
    return found == nullptr ? Value() : *found;
  });
}

}  // namespace headrace::passes

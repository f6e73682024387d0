#include "passes/deferral.h"

#include <algorithm>
#include <ranges>

#include "base/dtype.h"
#include "ir/layout.h"
#include "passes/positions.h"

namespace headrace::passes {
namespace {

// What a reader takes on, in operations.
constexpr int kMostForEachElement = 3;
constexpr int kMostForEachRow = 8;

/// Such as the place in a cache that a row comes from. A reader works it out once for a row.
bool is_row_arithmetic(const Value& value) {
  const bool is_slow =
      value.is(MapOp::divide) || value.is(MapOp::remainder) || value.is(MapOp::power);
  return value.is<ir::Map>() && !is_slow && !value.is_constant() && value.rank() > 0 &&
         value.dim(-1).is(1) && !is_float(value.dtype()) && !is_float(value.input(0).dtype());
}

/// The values that are only ever read broadcast, by way of views and row arithmetic.
std::unordered_set<Key> find_only_broadcast(const Uses& uses) {
  std::unordered_set<Key> found;
  for (const Value& value : uses.order() | std::views::reverse) {
    const auto broadcasts = [&](const Value& user) {
      const bool passes_on =
          user.is_view() || (is_row_arithmetic(user) && !is_float(value.dtype()));
      return user.is<ir::Broadcast>() || (passes_on && found.contains(user.key()));
    };
    if (!uses.is_output(value) && std::ranges::all_of(uses.users(value), broadcasts))
      found.insert(value.key());
  }
  return found;
}

}  // namespace

std::unordered_set<Key> find_deferred(const Uses& uses, const Fusion& fusion) {
  const std::unordered_set<Key> only_broadcast = find_only_broadcast(uses);
  std::unordered_set<Key> deferred;
  ir::ValueMap<int> operations;
  for (const Value& value : uses.order()) {
    const bool is_by_row = is_row_arithmetic(value);
    if (!only_broadcast.contains(value.key()) || (!is_by_row && !fusion.is_trivial(value)) ||
        as_positions(value)) {
      continue;
    }
    int count = 1;
    for (const Value& input : value.inputs()) {
      const Value& base = view_base(input);
      if (deferred.contains(base.key())) {
        count += operations.at(base);
      } else if (fusion.is_fused(base) && !as_positions(base)) {
        count += kMostForEachRow;  // It has no step to be read from.
      }
    }
    if (count > (is_by_row ? kMostForEachRow : kMostForEachElement)) continue;
    deferred.insert(value.key());
    operations[value] = count;
  }
  return deferred;
}

}  // namespace headrace::passes

#include "passes/rematerialise.h"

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

/// Such as the index of a row in a KV cache. A reader computes it once for each row.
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

bool is_only_converted(const Value& value, const Uses& uses, const ir::Target& target) {
  const auto converts = [&](const Value& user) {
    if (user.is_view()) return is_only_converted(user, uses, target);
    for (size_t i = 0; i < user.inputs().size(); ++i) {
      if (user.input(i) == value && !target.converts_operand(user, i)) return false;
    }
    return true;
  };
  return !uses.is_output(value) && std::ranges::all_of(uses.users(value), converts);
}

}  // namespace

bool is_float_conversion(const Value& value) {
  return value.is(MapOp::cast) && accumulation_type(value.dtype()) == DType::f32 &&
         accumulation_type(value.input(0).dtype()) == DType::f32;
}

std::unordered_set<Key> find_rematerialised(const Uses& uses, const Fusion& fusion,
                                            const ir::Target& target) {
  if (!target.has_costly_steps) return {};
  const std::unordered_set<Key> only_broadcast = find_only_broadcast(uses);
  std::unordered_set<Key> rematerialised;
  ir::ValueMap<int> operations;
  for (const Value& value : uses.order()) {
    const bool is_by_row = is_row_arithmetic(value);
    const bool is_cheap =
        only_broadcast.contains(value.key()) && (is_by_row || fusion.is_trivial(value));
    const bool is_free = is_float_conversion(value) && fusion.is_trivial(value) &&
                         is_only_converted(value, uses, target);
    if ((!is_cheap && !is_free) || as_positions(value)) continue;
    int count = 1;
    for (const Value& input : value.inputs()) {
      const Value& base = view_base(input);
      if (rematerialised.contains(base.key())) {
        count += operations.at(base);
      } else if (fusion.is_fused(base) && !as_positions(base)) {
        count += kMostForEachRow;  // It has no step to be read from.
      }
    }
    if (count > (is_by_row ? kMostForEachRow : kMostForEachElement)) continue;
    rematerialised.insert(value.key());
    operations[value] = count;
  }
  return rematerialised;
}

}  // namespace headrace::passes

#pragma once

#include <span>
#include <utility>
#include <vector>

#include "ir/value_map.h"

namespace headrace::ir {

/// Calls `visit` in the order of `topological_order`, while each value is still in cache.
template <class Visit>
void walk(std::span<const Value> outputs, const Visit& visit) {
  KeySet seen;
  std::vector<std::pair<const Value*, size_t>> path;
  const auto enter = [&](const Value& value) {
    if (seen.insert(value.key()).second) path.emplace_back(&value, 0);
  };
  for (const Value& output : outputs) {
    for (enter(output); !path.empty();) {
      auto& [value, next_input] = path.back();
      if (next_input < value->inputs().size()) {
        enter(value->input(next_input++));
      } else {
        visit(*value);
        path.pop_back();
      }
    }
  }
}

}  // namespace headrace::ir

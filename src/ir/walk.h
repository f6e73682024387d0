#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

/// A set in one array, which unlike `std::unordered_set` stays in cache for a large graph.
class KeySet {
 public:
  /// Returns whether the key is new.
  bool insert(Key key) {
    if (2 * count_ >= slots_.size()) grow();
    Key& slot = slot_for(key);
    if (slot == key) return false;
    slot = key;
    ++count_;
    return true;
  }

 private:
  Key& slot_for(Key key) {
    for (size_t i = key.low;; ++i) {
      Key& slot = slots_[i & (slots_.size() - 1)];
      if (slot == key || slot == Key{}) return slot;
    }
  }

  void grow() {
    const size_t size = std::max<size_t>(4 * slots_.size(), 16);
    for (const Key key : std::exchange(slots_, std::vector<Key>(size))) {
      if (key != Key{}) slot_for(key) = key;
    }
  }

  std::vector<Key> slots_;
  size_t count_ = 0;
};

/// Calls `visit` in the order of `topological_order`, while each value is still in cache.
template <class Visit>
void walk(std::span<const Value> outputs, const Visit& visit) {
  KeySet seen;
  std::vector<std::pair<const Value*, size_t>> path;
  const auto enter = [&](const Value& value) {
    if (seen.insert(value.key())) path.emplace_back(&value, 0);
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

#pragma once

#include <cstddef>
#include <list>
#include <unordered_map>
#include <utility>

#include "base/key.h"

namespace headrace {

/// Holds at most `capacity` values, dropping the one used longest ago. Not thread-safe.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  T* find(Key key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Keeps the value already there, if any.
  T& insert(Key key, T value) {
    if (T* present = find(key)) return *present;
    if (entries_.size() == capacity_) take_oldest();
    entries_.emplace_front(key, std::move(value));
    index_.emplace(key, entries_.begin());
    return entries_.front().second;
  }

  void erase(Key key) {
    if (const auto entry = index_.extract(key)) entries_.erase(entry.mapped());
  }

  bool empty() const { return entries_.empty(); }
  const T& oldest() const { return entries_.back().second; }

  T take_oldest() {
    T value = std::move(entries_.back().second);
    index_.erase(entries_.back().first);
    entries_.pop_back();
    return value;
  }

  /// Pairs of a key and its value, the latest used first.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  using Entries = std::list<std::pair<Key, T>>;

  size_t capacity_;
  Entries entries_;
  std::unordered_map<Key, typename Entries::iterator> index_;
};

}  // namespace headrace

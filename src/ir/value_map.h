// Tables in one array, which unlike the standard ones stay in cache for a large graph.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>
#include <variant>
#include <vector>

#include "base/fail.h"
#include "ir/value.h"

namespace headrace::ir {

/// A small `Payload` for each key.
template <class Payload>
class KeyTable {
 public:
  /// The key's payload, until the next call, and whether the key is new.
  std::pair<Payload&, bool> insert(Key key) {
    if (2 * count_ >= buckets_.size()) grow();
    Bucket& bucket = buckets_[place_of(key)];
    const bool is_new = std::exchange(bucket.key, key) != key;
    count_ += is_new ? 1 : 0;
    return {bucket.payload, is_new};
  }

  /// An empty payload if the key is not there.
  Payload find(Key key) const {
    return buckets_.empty() ? Payload{} : buckets_[place_of(key)].payload;
  }

 private:
  struct Bucket {
    Key key{};
    [[no_unique_address]] Payload payload{};
  };

  size_t place_of(Key key) const {
    for (size_t i = key.low;; ++i) {
      const size_t place = i & (buckets_.size() - 1);
      if (buckets_[place].key == key || buckets_[place].key == Key{}) return place;
    }
  }

  void grow() {
    const size_t size = std::max<size_t>(4 * buckets_.size(), 16);
    for (const Bucket& bucket : std::exchange(buckets_, std::vector<Bucket>(size))) {
      if (bucket.key != Key{}) buckets_[place_of(bucket.key)] = bucket;
    }
  }

  std::vector<Bucket> buckets_;
  size_t count_ = 0;
};

using KeySet = KeyTable<std::monostate>;

/// Holds only the keys of its values. Entries never move, and are never removed.
template <class T>
class ValueMap {
 public:
  ValueMap() = default;
  ValueMap(ValueMap&&) = default;
  ValueMap& operator=(ValueMap&&) = default;
  ValueMap(const ValueMap&) = delete;
  ValueMap& operator=(const ValueMap&) = delete;
  ~ValueMap() = default;

  bool empty() const { return entries_.empty(); }
  bool contains(const Value& value) const { return find(value) != nullptr; }

  /// Null if it is not there.
  const T* find(const Value& value) const { return table_.find(value.key()); }

  const T& at(const Value& value) const {
    const T* found = find(value);
    expect(found != nullptr, "a value that is in the map");
    return *found;
  }
  T& at(const Value& value) { return const_cast<T&>(std::as_const(*this).at(value)); }

  T& operator[](const Value& value) {
    expect(static_cast<bool>(value), "a value");
    T*& entry = table_.insert(value.key()).first;
    if (entry == nullptr) entry = &entries_.emplace_back();
    return *entry;
  }

 private:
  KeyTable<T*> table_;
  std::deque<T> entries_;
};

}  // namespace headrace::ir

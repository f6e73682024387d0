#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "model/request.h"

namespace headrace::server {

/// The outputs of recent requests, for all models together. The least recently used go first.
class ResponseCache {
 public:
  using Key = std::array<uint64_t, 2>;

  explicit ResponseCache(size_t capacity_bytes);

  bool enabled() const { return capacity_ > 0; }

  /// A number that keeps one loaded model's keys apart from every other's.
  uint64_t new_owner();

  /// `owners` are all the models that make the answer. Unset for a request with an input on a GPU.
  static std::optional<Key> key_of(std::span<const uint64_t> owners, const Request& request);

  std::optional<NamedTensors> find(const Key& key);
  /// Passes over outputs that lie on a GPU or are too large.
  void insert(const Key& key, const NamedTensors& outputs);

 private:
  struct CachedResponse {
    Key key;
    NamedTensors outputs;
    size_t bytes;
  };

  const size_t capacity_;
  std::mutex mutex_;
  uint64_t last_owner_;
  size_t bytes_ = 0;
  std::list<CachedResponse> entries_;  ///< The most recently used first.
  std::map<Key, std::list<CachedResponse>::iterator> index_;
};

}  // namespace headrace::server

#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "ir/value.h"

namespace headrace::plan {

/// The packed, merged and uploaded forms of a model's constants, each made once and shared by all
/// its Programs and threads.
class WeightStore {
 public:
  using Transform = std::function<Tensor(const Tensor& elements)>;

  /// `transform` of the dense elements of `constant`. `form` names the transform.
  Tensor get(const ir::Value& constant, std::string_view form, const Transform& transform);

  size_t byte_count() const;

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Tensor> tensor;
  };

  mutable std::mutex mutex_;
  std::unordered_map<Key, Entry> entries_;
  size_t byte_count_ = 0;
};

}  // namespace headrace::plan

#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/value.h"

namespace headrace::plan {

/// The packed, merged and uploaded forms of a model's constants, each made once and shared by all
/// its Programs and threads.
class WeightStore {
 public:
  using Transform = std::function<Tensor(const Tensor& elements)>;

  /// `transform` of the dense elements of `constant`. `form` names the transform.
  ///
  /// If it has an `inverse`, the new form replaces the tensors that `constant` is made from, and
  /// whatever needs those later gets them back through it, on any thread. The inverse gives the
  /// constant's elements, in any shape. It may outlive the store, and must own no `Value`.
  Tensor get(const ir::Value& constant, std::string_view form, const Transform& transform,
             const Transform& inverse = nullptr);

  /// The same, for a form that is better made from the constant's parts than from its elements.
  Tensor get(const ir::Value& constant, std::string_view form, const std::function<Tensor()>& make,
             const Transform& inverse);

  /// Host memory for a form. Forms lie side by side, so that small ones share huge pages too.
  Tensor allocate(DType dtype, std::vector<int64_t> shape);

  size_t byte_count() const;

 private:
  struct StoredForm {
    std::mutex mutex;
    std::optional<Tensor> tensor;
  };

  mutable std::mutex mutex_;
  std::unordered_map<Key, StoredForm> entries_;
  size_t byte_count_ = 0;
  std::shared_ptr<void> slab_;  ///< What `allocate` is cutting from.
  size_t slab_bytes_ = 0;
  size_t slab_used_ = 0;
  size_t allocated_ = 0;
};

}  // namespace headrace::plan

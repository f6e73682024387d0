#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "headrace/tensor.h"
#include "ir/value.h"

namespace headrace::plan {

/// The prepacked, merged and uploaded forms of a model's constants. Each is shared by all that use
/// it, and goes when the last of them does.
class SharedWeights : public std::enable_shared_from_this<SharedWeights> {
 public:
  class Form;

  /// The caller makes its tensor, unless another has.
  std::shared_ptr<Form> find_or_add(const ir::Value& constant, std::string_view name);

  /// Host memory for a form. Forms lie side by side, so that small ones share huge pages too.
  Tensor allocate(DType dtype, std::vector<int64_t> shape);

  size_t byte_count() const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<Key, std::weak_ptr<Form>> forms_;
  std::unordered_map<Key, size_t> quota_left_;  ///< By weight.
  size_t all_quotas_ = 0;
  size_t byte_count_ = 0;
  std::shared_ptr<void> slab_;  ///< What `allocate` is cutting from.
  size_t slab_bytes_ = 0;
  size_t slab_used_ = 0;
  size_t allocated_ = 0;
};

class SharedWeights::Form {
 public:
  Form(std::shared_ptr<SharedWeights> home, Key key, Key weight)
      : home_(std::move(home)), key_(key), weight_(weight) {}
  Form(const Form&) = delete;
  Form& operator=(const Form&) = delete;
  ~Form();

  /// Guards the rest. Each form has its own, so that different ones can be made side by side.
  std::mutex& mutex() { return mutex_; }

  const std::optional<Tensor>& tensor() const { return tensor_; }
  void set_tensor(Tensor tensor);

  /// A weight's first forms, up to a few times its size, are just the model's weights. Any other is
  /// *derived*: calls may keep making such constants, so they count towards the cache's budget.
  bool is_derived() const { return is_derived_; }

 private:
  std::shared_ptr<SharedWeights> home_;
  Key key_;
  Key weight_;  ///< The first that it is made from, if any.
  std::mutex mutex_;
  std::optional<Tensor> tensor_;
  bool is_derived_ = false;
};

}  // namespace headrace::plan

#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/value.h"
#include "plan/shared_weights.h"

namespace headrace::plan {

/// The forms of constants that one Program uses, which it keeps alive. Any thread may use it.
class WeightStore {
 public:
  using Transform = std::function<Tensor(const Tensor& elements)>;

  explicit WeightStore(std::shared_ptr<SharedWeights> shared) : shared_(std::move(shared)) {}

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

  /// Host memory for a form.
  Tensor allocate(DType dtype, std::vector<int64_t> shape) {
    return shared_->allocate(dtype, std::move(shape));
  }

  /// Of the forms that are `Form::is_derived`.
  size_t derived_bytes() const;

 private:
  std::shared_ptr<SharedWeights> shared_;
  mutable std::mutex mutex_;
  std::unordered_set<std::shared_ptr<SharedWeights::Form>> used_;
  size_t derived_bytes_ = 0;
};

}  // namespace headrace::plan

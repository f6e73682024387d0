// Where the elements of constants are kept, so that a model's weights are held only once.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "ir/value.h"

namespace headrace::ir {

/// Gives the elements of a constant again, exactly, from another form of them. It must not own
/// the constant's `Value`, which is going to own it.
using Recall = std::function<Tensor()>;

/// The elements of a `Constant`, or the way back to them. Any thread may use one.
class Storage {
 public:
  explicit Storage(Tensor elements) : elements_(std::move(elements)) {}

  Tensor elements() const;

  /// Lets go of the elements. Only the first call counts.
  void replace_with(Recall recall);

 private:
  mutable std::mutex mutex_;
  Tensor elements_;
  Recall recall_;
};

/// A `Constant`. Two with one identity, type and shape are the same value.
Value stored(Tensor elements, Key identity, bool is_weight = false);

/// Lets go of the large tensors that `constant` is made from, as far as they follow from its own
/// elements, which `recall` gives.
void release_sources(const Value& constant, const Recall& recall);

}  // namespace headrace::ir

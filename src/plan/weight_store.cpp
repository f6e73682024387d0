#include "plan/weight_store.h"

#include "ir/reference.h"

namespace headrace::plan {

Tensor WeightStore::get(const ir::Value& constant, std::string_view form,
                        const Transform& transform) {
  Entry& entry = [&]() -> Entry& {
    const std::scoped_lock lock(mutex_);
    return entries_[key_of(constant, form)];
  }();
  // Each entry has its own lock, so that different weights can be prepared side by side.
  const std::scoped_lock making(entry.mutex);
  if (!entry.tensor) {
    entry.tensor = transform(ir::evaluate(constant));
    const std::scoped_lock lock(mutex_);
    byte_count_ += entry.tensor->byte_count();
  }
  return *entry.tensor;
}

size_t WeightStore::byte_count() const {
  const std::scoped_lock lock(mutex_);
  return byte_count_;
}

}  // namespace headrace::plan

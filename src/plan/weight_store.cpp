#include "plan/weight_store.h"

#include <algorithm>
#include <utility>

#include "ir/reference.h"
#include "ir/storage.h"

namespace headrace::plan {

Tensor WeightStore::get(const ir::Value& constant, std::string_view form,
                        const Transform& transform, const Transform& inverse) {
  return get(constant, form, [&] { return transform(ir::evaluate(constant)); }, inverse);
}

Tensor WeightStore::get(const ir::Value& constant, std::string_view form,
                        const std::function<Tensor()>& make, const Transform& inverse) {
  const std::shared_ptr<SharedWeights::Form> stored = shared_->find_or_add(constant, form);
  const std::scoped_lock making(stored->mutex());
  if (!stored->tensor()) {
    stored->set_tensor(make());
    if (inverse) {
      // A form that has replaced a weight lives as long as that.
      ir::release_sources(constant, [inverse, stored, shape = samples(constant.shape())] {
        return inverse(*stored->tensor()).reshaped(shape);
      });
    }
  }
  const std::scoped_lock lock(mutex_);
  if (used_.insert(stored).second && stored->is_derived())
    derived_bytes_ += stored->tensor()->byte_count();
  return *stored->tensor();
}

size_t WeightStore::derived_bytes() const {
  const std::scoped_lock lock(mutex_);
  return derived_bytes_;
}

}  // namespace headrace::plan

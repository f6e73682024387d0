#include "plan/weight_store.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "base/pages.h"
#include "ir/reference.h"
#include "ir/storage.h"

namespace headrace::plan {

Tensor WeightStore::get(const ir::Value& constant, std::string_view form,
                        const Transform& transform, const Transform& inverse) {
  return get(constant, form, [&] { return transform(ir::evaluate(constant)); }, inverse);
}

Tensor WeightStore::get(const ir::Value& constant, std::string_view form,
                        const std::function<Tensor()>& make, const Transform& inverse) {
  StoredForm& entry = [&]() -> StoredForm& {
    const std::scoped_lock lock(mutex_);
    return entries_[key_of(constant, form)];
  }();
  // Each entry has its own lock, so that different weights can be prepared side by side.
  const std::scoped_lock making(entry.mutex);
  if (!entry.tensor) {
    entry.tensor = make();
    if (inverse) {
      ir::release_sources(constant,
                          [inverse, made = *entry.tensor, shape = samples(constant.shape())] {
                            return inverse(made).reshaped(shape);
                          });
    }
    const std::scoped_lock lock(mutex_);
    byte_count_ += entry.tensor->byte_count();
  }
  return *entry.tensor;
}

Tensor WeightStore::allocate(DType dtype, std::vector<int64_t> shape) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kSlabBytes = 32 * kHugePage;
  const size_t bytes = round_up(count_elements(shape) * size_of(dtype), kCacheLine);
  if (const std::shared_ptr<void> spare = SparePages::take(bytes))
    return {dtype, std::move(shape), spare.get(), Device::cpu(), spare};
  const std::scoped_lock lock(mutex_);
  allocated_ += bytes;
  // A small model should not take a huge page.
  if (allocated_ < kHugePage / 2 || bytes == 0) return {dtype, std::move(shape)};
  if (slab_used_ + bytes > slab_bytes_) {
    const size_t size = std::max(round_up(bytes, kHugePage), kSlabBytes);
    slab_ = allocate_pages(size);
    slab_bytes_ = size;
    slab_used_ = 0;
  }
  void* data = static_cast<std::byte*>(slab_.get()) + std::exchange(slab_used_, slab_used_ + bytes);
  return {dtype, std::move(shape), data, Device::cpu(), slab_};
}

size_t WeightStore::byte_count() const {
  const std::scoped_lock lock(mutex_);
  return byte_count_;
}

}  // namespace headrace::plan

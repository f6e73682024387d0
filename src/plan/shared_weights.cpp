#include "plan/shared_weights.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "base/pages.h"

namespace headrace::plan {
namespace {

/// Winograd's filters are four times their source.
constexpr size_t kQuotaPerByte = 4;

struct Sources {
  Key first_weight = {};
  size_t weight_bytes = 0;
};

Sources sources_of(const ir::Value& constant) {
  Sources sources;
  for (const ir::Value& value : ir::topological_order({&constant, 1})) {
    if (!value.is<ir::Constant>() || !value.as<ir::Constant>()->is_weight) continue;
    if (sources.weight_bytes == 0) sources.first_weight = value.key();
    sources.weight_bytes += value.element_count().sample() * size_of(value.dtype());
  }
  return sources;
}

}  // namespace

auto SharedWeights::find_or_add(const ir::Value& constant, std::string_view name)
    -> std::shared_ptr<Form> {
  const Key key = key_of(constant, name);
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<Form>& known = forms_[key];
  if (std::shared_ptr<Form> form = known.lock()) return form;
  const auto [weight, bytes] = sources_of(constant);
  if (quota_left_.try_emplace(weight, kQuotaPerByte * bytes).second)
    all_quotas_ += kQuotaPerByte * bytes;
  auto form = std::make_shared<Form>(shared_from_this(), key, weight);
  known = form;
  return form;
}

Tensor SharedWeights::allocate(DType dtype, std::vector<int64_t> shape) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kSlabBytes = 32 * kHugePage;
  const size_t bytes = round_up(count_elements(shape) * size_of(dtype), kCacheLine);
  if (const std::shared_ptr<void> spare = SparePages::take(bytes))
    return {dtype, std::move(shape), spare.get(), Device::cpu(), spare};
  const std::scoped_lock lock(mutex_);
  allocated_ += bytes;
  // A small model should not take a huge page, nor a derived constant hold on to a slab.
  if (allocated_ < kHugePage / 2 || allocated_ > all_quotas_ || bytes == 0)
    return {dtype, std::move(shape)};
  if (slab_used_ + bytes > slab_bytes_) {
    const size_t size = std::max(round_up(bytes, kHugePage), kSlabBytes);
    slab_ = allocate_pages(size);
    slab_bytes_ = size;
    slab_used_ = 0;
  }
  void* data = static_cast<std::byte*>(slab_.get()) + std::exchange(slab_used_, slab_used_ + bytes);
  return {dtype, std::move(shape), data, Device::cpu(), slab_};
}

size_t SharedWeights::byte_count() const {
  const std::scoped_lock lock(mutex_);
  return byte_count_;
}

void SharedWeights::Form::set_tensor(Tensor tensor) {
  const size_t bytes = tensor.byte_count();
  tensor_ = std::move(tensor);
  const std::scoped_lock lock(home_->mutex_);
  home_->byte_count_ += bytes;
  size_t& quota = home_->quota_left_.at(weight_);
  is_derived_ = bytes > quota;
  if (!is_derived_) quota -= bytes;
}

SharedWeights::Form::~Form() {
  const size_t bytes = tensor_ ? tensor_->byte_count() : 0;
  const std::scoped_lock lock(home_->mutex_);
  home_->byte_count_ -= bytes;
  if (!is_derived_) home_->quota_left_.at(weight_) += bytes;
  // Another thread may have begun to make it again.
  const auto entry = home_->forms_.find(key_);
  if (entry != home_->forms_.end() && entry->second.expired()) home_->forms_.erase(entry);
}

}  // namespace headrace::plan

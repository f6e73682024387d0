#include "support/byte_budget.h"

#include <algorithm>

#include "support/failure.h"

namespace headrace::server {
namespace {

/// Smaller requests are limited by their number, so that a flood of large ones cannot shut them
/// out.
constexpr size_t kLargestUncounted = 16 << 10;

}  // namespace

ByteBudget::Share& ByteBudget::Share::operator=(Share&& other) noexcept {
  release();
  budget_ = other.budget_;
  held_ = std::exchange(other.held_, 0);
  return *this;
}

void ByteBudget::Share::require_room(size_t bytes) const {
  if (budget_ != nullptr && bytes > kLargestUncounted) require_room(bytes, budget_->used_);
}

void ByteBudget::Share::require_room(size_t bytes, size_t used) const {
  if (bytes <= held_ || used - held_ < budget_->limit_) return;
  refuse(Status::unavailable,
         "the server is busy: other requests hold {} bytes, and --max-pending-bytes is {}",
         used - held_, budget_->limit_);
}

void ByteBudget::Share::resize(size_t bytes) {
  if (budget_ == nullptr || bytes <= kLargestUncounted) return release();
  size_t used = budget_->used_;
  do {
    require_room(bytes, used);
  } while (!budget_->used_.compare_exchange_weak(used, used - held_ + bytes));
  held_ = bytes;
}

bool ByteBudget::Share::try_resize(size_t bytes) {
  try {
    resize(bytes);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

void ByteBudget::Share::release() {
  if (held_ > 0) budget_->used_ -= std::exchange(held_, 0);
}

std::shared_ptr<const void> ByteBudget::count_unsent(size_t size) {
  if (size <= kLargestUncounted) return nullptr;
  // One answer never fills it, since its client may be back before it is known to have gone out.
  const size_t bytes = std::min(size, limit_ / 2);
  used_ += bytes;
  unsent_ += bytes;
  const auto give_back = [this, bytes](const void*) {
    used_ -= bytes;
    unsent_ -= bytes;
  };
  return {this, give_back};
}

void ByteBudget::count_unsent(Payload& answer) {
  if (auto counted = count_unsent(total_size(answer))) answer.push_back({"", std::move(counted)});
}

void ByteBudget::require_room_for_answer(size_t bytes, size_t budgets) const {
  if (bytes <= kLargestUncounted || unsent_ / budgets < limit_) return;
  refuse(Status::unavailable,
         "the server is busy: answers that clients have not read hold {} bytes, and "
         "--max-pending-bytes is {}",
         unsent_.load(), limit_);
}

}  // namespace headrace::server

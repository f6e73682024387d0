#include <algorithm>

#include "model/batch.h"
#include "model/queue.h"

namespace headrace::server {

bool BatchPicker::offer(const Request& request) {
  const BatchRule& rule = config_.batch_rule;
  if (first_ == nullptr) {
    first_ = &request;
  } else if (!can_share_batch(config_, *first_, request)) {
    ++passed_over_;
    return false;
  } else if (rows_ + request.rows > rule.max_rows) {
    full_ = true;
    return false;
  }
  ++picked_;
  rows_ += request.rows;
  full_ = rows_ >= rule.max_rows;
  oldest_ = std::min(oldest_, request.queued);
  if (std::ranges::binary_search(rule.preferred_rows, rows_)) preferred_ = picked_;
  return true;
}

bool BatchPicker::closed() const {
  // Bounds the search for requests of one shape in a long queue of many.
  constexpr size_t kMostPassedOver = 256;
  return full_ || passed_over_ >= kMostPassedOver;
}

size_t BatchPicker::decide(const Demand& demand, Time& look_again) const {
  if (picked_ == 0) return 0;
  const BatchRule& rule = config_.batch_rule;
  const bool enough = closed() || rows_ >= rule.enough_rows;
  if (demand.full_only && !enough) return 0;

  const bool may_wait = rule.max_delay > Duration() && !demand.hurried;
  const Time due = oldest_ + rule.max_delay;
  if (may_wait && demand.now >= due) return picked_;
  if (preferred_ > 0) return preferred_;
  if (enough || !may_wait) return picked_;
  look_again = std::min(look_again, due);
  return 0;
}

}  // namespace headrace::server

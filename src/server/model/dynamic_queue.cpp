#include <algorithm>
#include <compare>
#include <map>

#include "model/queue.h"

namespace headrace::server {
namespace {

class DynamicQueue final : public Queue {
 public:
  DynamicQueue(const ModelConfig& config, size_t max_size)
      : config_(config), batching_(config.dynamic_batching), max_size_(max_size) {}

  void admit(Request& request) override {
    uint64_t priority = request.scheduling.priority;
    if (priority == 0 || priority > batching_.priority_levels) {
      priority = batching_.default_priority;
    }
    const QueuePolicy& policy = policy_for(priority);
    const auto level = sizes_.find(priority);
    if (policy.max_size > 0 ? level != sizes_.end() && level->second >= policy.max_size
                            : waiting_.size() >= max_size_) {
      refuse(Status::unavailable, "the queue of model {} is full: {} requests are waiting",
             quote(config_.name), waiting_.size());
    }
    const Time deadline = deadline_for(request, policy);
    next_deadline_ = std::min(next_deadline_, deadline);
    waiting_.emplace(QueueOrder{priority, false, arrivals_++},
                     Waiting{std::move(request), deadline});
    ++sizes_[priority];
  }

  Work take(const Demand& demand) override {
    Work work;
    work.timed_out = take_timed_out(demand.now);

    BatchPicker picker(config_);
    picked_.clear();
    for (auto it = waiting_.begin(); it != waiting_.end() && !picker.closed(); ++it) {
      if (picker.offer(it->second.request)) picked_.push_back(it);
    }
    picked_.resize(picker.decide(demand, work.look_again));
    work.batch.reserve(picked_.size());
    for (const auto it : picked_) work.batch.push_back(remove(it));
    return work;
  }

  const Request* next() const override {
    return waiting_.empty() ? nullptr : &waiting_.begin()->second.request;
  }

  std::vector<Request> take_timed_out(Time now) override {
    std::vector<Request> timed_out;
    if (now >= next_deadline_) expire(now, timed_out);
    return timed_out;
  }

  Time next_timeout() const override { return next_deadline_; }

  std::vector<Request> take_if(const std::function<bool(const Request&)>& is_unwanted) override {
    std::vector<Request> unwanted;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto it = next++;
      if (is_unwanted(it->second.request)) unwanted.push_back(remove(it));
    }
    return unwanted;
  }

  size_t size() const override { return waiting_.size(); }

 private:
  struct QueueOrder {
    uint64_t priority;
    bool demoted;
    uint64_t arrival;

    auto operator<=>(const QueueOrder&) const = default;
  };
  struct Waiting {
    Request request;
    Time deadline;
  };
  using Line = std::map<QueueOrder, Waiting>;

  const QueuePolicy& policy_for(uint64_t priority) const {
    const auto found = batching_.policies.find(priority);
    return found == batching_.policies.end() ? batching_.default_policy : found->second;
  }

  /// A request may shorten the policy's timeout, never lengthen it.
  static Time deadline_for(const Request& request, const QueuePolicy& policy) {
    const auto after = [&](Duration timeout) {
      return timeout == Duration() ? kNever : request.queued + timeout;
    };
    return std::min(after(policy.timeout),
                    policy.timeout_overridable ? after(request.scheduling.timeout) : kNever);
  }

  Request remove(Line::iterator it) {
    const uint64_t priority = it->first.priority;
    --sizes_[priority];
    if (sizes_[priority] == 0) sizes_.erase(priority);
    return std::move(waiting_.extract(it).mapped().request);
  }

  void expire(Time now, std::vector<Request>& timed_out) {
    next_deadline_ = kNever;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto it = next++;
      if (it->second.deadline > now) {
        next_deadline_ = std::min(next_deadline_, it->second.deadline);
      } else if (policy_for(it->first.priority).timeout_demotes) {
        auto node = waiting_.extract(it);
        node.key().demoted = true;
        node.mapped().deadline = kNever;
        waiting_.insert(std::move(node));
      } else {
        timed_out.push_back(remove(it));
      }
    }
  }

  const ModelConfig& config_;
  const DynamicBatching& batching_;
  const size_t max_size_;
  Line waiting_;
  std::map<uint64_t, size_t> sizes_;  ///< By priority.
  std::vector<Line::iterator> picked_;
  uint64_t arrivals_ = 0;
  Time next_deadline_ = kNever;  ///< None comes before this.
};

}  // namespace

std::unique_ptr<Queue> make_dynamic_queue(const ModelConfig& config, size_t max_size) {
  return std::make_unique<DynamicQueue>(config, max_size);
}

}  // namespace headrace::server

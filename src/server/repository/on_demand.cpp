#include "repository/on_demand.h"

#include <utility>

namespace headrace::server {

void OnDemand::when_loaded(const std::string& model, Call call) {
  std::unique_lock lock(mutex_);
  if (!waiting_.contains(model)) {
    if (const Versions held = repository_.hold_if_serving(model); !held.empty()) {
      lock.unlock();
      return call(std::nullopt);
    }
  }
  if (waiting_calls_ >= options_.max_queue_size)
    refuse(Status::unavailable, "{} requests are waiting for models to load", waiting_calls_);
  const auto [entry, is_first] = waiting_.try_emplace(model);
  entry->second.push_back(std::move(call));
  ++waiting_calls_;
  if (is_first) loaders_.post([this, model] { load_and_call(model); });
}

void OnDemand::load_and_call(const std::string& model) {
  Versions held;
  std::optional<Failure> failure;
  try {
    held = repository_.load_on_demand(model);
  } catch (...) {
    failure = current_failure();
  }
  // The entry stays until it is empty, so that no later call overtakes one that waited.
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    std::vector<Call> calls = std::exchange(waiting_.at(model), {});
    if (calls.empty()) return static_cast<void>(waiting_.erase(model));
    waiting_calls_ -= calls.size();
    lock.unlock();
    for (Call& call : calls) std::exchange(call, nullptr)(failure);
  }
}

}  // namespace headrace::server

#include "model/statistics.h"

namespace headrace::server {
namespace {

double milliseconds(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace

void Statistics::set_buckets(const std::vector<double>& request,
                             const std::vector<double>& first_response) {
  const std::scoped_lock lock(mutex_);
  if (counters_.request_ms.bounds != request) counters_.request_ms = Histogram(request);
  if (counters_.first_response_ms.bounds != first_response)
    counters_.first_response_ms = Histogram(first_response);
}

void Statistics::record_first_response(Duration wait) {
  const std::scoped_lock lock(mutex_);
  counters_.first_response_ms.observe(milliseconds(wait));
}

void Statistics::record_arrival() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  counters_.last_request_ms = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

void Statistics::record_request(const Response& response, Duration total) {
  const std::scoped_lock lock(mutex_);
  record_arrival();
  if (response.failure) {
    counters_.fail.add(total);
    counters_.rejected += response.failure->status == Status::unavailable;
    counters_.cancelled += response.failure->status == Status::cancelled;
    counters_.faulted += response.failure->status == Status::internal;
    return;
  }
  if (recent_.size() < kRecent) recent_.emplace_back();
  recent_[counters_.compute.infer.count % kRecent] = {total, response.timing};
  counters_.success.add(total);
  counters_.request_ms.observe(milliseconds(total));
  counters_.queue.add(response.timing.queue);
  counters_.compute.add(response.timing);
}

void Statistics::record_cache_hit(Duration lookup) {
  const std::scoped_lock lock(mutex_);
  record_arrival();
  counters_.success.add(lookup);
  counters_.request_ms.observe(milliseconds(lookup));
  counters_.queue.add({});
  counters_.cache_hit.add(lookup);
}

void Statistics::record_cache_miss(Duration overhead) {
  const std::scoped_lock lock(mutex_);
  counters_.cache_miss.add(overhead);
}

void Statistics::record_execution(int64_t rows, const Timing& timing) {
  const std::scoped_lock lock(mutex_);
  counters_.rows += rows;
  ++counters_.executions;
  counters_.by_batch_size[rows].add(timing);
}

Counters Statistics::counters() const {
  const std::scoped_lock lock(mutex_);
  return counters_;
}

std::vector<Statistics::Sample> Statistics::recent() const {
  const std::scoped_lock lock(mutex_);
  return recent_;
}

}  // namespace headrace::server

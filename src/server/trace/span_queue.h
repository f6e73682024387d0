#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "options.h"
#include "trace/span.h"

namespace headrace::server {

/// The finished spans that wait to be exported. No request ever waits for the export.
class SpanQueue {
 public:
  struct Batch {
    std::vector<SpanRecord> spans;
    size_t dropped = 0;  ///< Since the last batch, because the queue was full.
    bool is_last = false;
  };

  SpanQueue(size_t capacity, size_t batch_size) : capacity_(capacity), batch_size_(batch_size) {}

  uint64_t next_number() { return ++numbered_; }

  void add(SpanRecord span) {
    const std::scoped_lock lock(mutex_);
    if (waiting_.spans.size() >= capacity_) {
      ++waiting_.dropped;
      return;
    }
    waiting_.spans.push_back(std::move(span));
    if (is_due()) changed_.notify_one();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    waiting_.is_last = true;
    changed_.notify_one();
  }

  /// Takes all, once they make a batch or `longest` has passed.
  Batch take(Duration longest) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, longest, [this] { return is_due(); });
    return std::exchange(waiting_, {});
  }

 private:
  bool is_due() const {
    return waiting_.is_last || waiting_.spans.size() >= std::min(batch_size_, capacity_);
  }

  const size_t capacity_, batch_size_;
  std::atomic<uint64_t> numbered_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  Batch waiting_;
};

}  // namespace headrace::server

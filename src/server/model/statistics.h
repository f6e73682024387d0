#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "model/request.h"
#include "support/histogram.h"

namespace headrace::server {

struct Tally {
  uint64_t count = 0;
  uint64_t nanoseconds = 0;

  void add(Duration duration) {
    ++count;
    nanoseconds += duration.count();
  }
};

struct ComputeTallies {
  Tally input, infer, output;

  void add(const Timing& timing) {
    input.add(timing.input);
    infer.add(timing.infer);
    output.add(timing.output);
  }
};

struct Counters {
  Tally success, fail, queue, cache_hit, cache_miss;
  ComputeTallies compute;
  uint64_t rejected = 0, cancelled = 0, faulted = 0;  ///< Among the failures.
  uint64_t rows = 0, executions = 0;
  uint64_t last_request_ms = 0;  ///< Since 1970.
  std::map<int64_t, ComputeTallies> by_batch_size;
  Histogram request_ms, first_response_ms;
};

/// What one version of a model has done. A reload carries it over.
class Statistics {
 public:
  struct Sample {
    Duration total;
    Timing timing;
  };

  /// A histogram whose buckets change starts afresh.
  void set_buckets(const std::vector<double>& request, const std::vector<double>& first_response);

  void record_first_response(Duration wait);
  void record_request(const Response& response, Duration total);
  void record_cache_hit(Duration lookup);
  void record_cache_miss(Duration overhead);
  void record_execution(int64_t rows, const Timing& timing);

  Counters counters() const;
  /// The latest requests that ran and succeeded, for quantiles.
  std::vector<Sample> recent() const;

 private:
  static constexpr size_t kRecent = 1024;

  void record_arrival();

  mutable std::mutex mutex_;
  Counters counters_;
  std::vector<Sample> recent_;
};

}  // namespace headrace::server

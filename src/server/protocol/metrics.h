#pragma once

#include <cstdint>
#include <string>

#include "protocol/server.h"

namespace headrace::server {

/// Writes Prometheus's text format, under Triton's names. For one thread at a time.
class Metrics {
 public:
  explicit Metrics(const Server& server) : server_(server) {}

  std::string scrape();

 private:
  /// The share of the machine's processor time that was busy since the last look.
  double cpu_utilization();

  const Server& server_;
  uint64_t busy_ticks_ = 0, all_ticks_ = 0;
  double cpu_utilization_ = 0;
};

}  // namespace headrace::server

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace headrace::server {

/// A value is unset where the GPU does not report it.
struct GpuReading {
  std::string uuid;
  std::optional<double> utilization;  ///< From 0 to 1.
  std::optional<double> memory_total_bytes, memory_used_bytes;
  std::optional<double> watts, watt_limit;
  std::optional<double> joules;  ///< Since the driver was loaded.
};

/// Each GPU of the machine, through the driver's NVML; none if that is missing.
std::vector<GpuReading> read_gpus();

}  // namespace headrace::server

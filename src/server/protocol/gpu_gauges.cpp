#include "protocol/gpu_gauges.h"

#include <array>
#include <cstdint>
#include "base/os/library.h"
#include "base/os/names.h"

namespace headrace::server {
namespace {

// NVML's types, which spares the build its header.
using NvmlDevice = struct Opaque*;
struct NvmlUtilization {
  unsigned gpu_percent, memory_percent;
};
struct NvmlMemory {
  uint64_t total, free, used;
};

/// Whether the function exists and succeeds.
template <class... Args>
bool call(os::Library nvml, const char* name, Args... args) {
  const auto function = nvml.function<int (*)(Args...)>(name);
  return function != nullptr && function(args...) == 0;
}

std::optional<os::Library> open_nvml() {
  const auto nvml = os::Library::try_open(os::kNames.nvml);
  if (!nvml || !call(*nvml, "nvmlInit_v2")) return std::nullopt;
  return nvml;
}

template <class T>
std::optional<double> read_thousandths(os::Library nvml, const char* name, NvmlDevice gpu) {
  T value = 0;
  if (!call(nvml, name, gpu, &value)) return std::nullopt;
  return static_cast<double>(value) / 1000;
}

GpuReading read_gpu(os::Library nvml, NvmlDevice gpu) {
  GpuReading reading;
  std::array<char, 96> uuid{};
  call(nvml, "nvmlDeviceGetUUID", gpu, uuid.data(), unsigned{uuid.size()});
  reading.uuid = uuid.data();
  if (NvmlUtilization rates{}; call(nvml, "nvmlDeviceGetUtilizationRates", gpu, &rates)) {
    reading.utilization = rates.gpu_percent / 100.0;
  }
  if (NvmlMemory memory{}; call(nvml, "nvmlDeviceGetMemoryInfo", gpu, &memory)) {
    reading.memory_total_bytes = memory.total;
    reading.memory_used_bytes = memory.used;
  }
  reading.watts = read_thousandths<unsigned>(nvml, "nvmlDeviceGetPowerUsage", gpu);
  reading.watt_limit = read_thousandths<unsigned>(nvml, "nvmlDeviceGetEnforcedPowerLimit", gpu);
  reading.joules = read_thousandths<uint64_t>(nvml, "nvmlDeviceGetTotalEnergyConsumption", gpu);
  return reading;
}

}  // namespace

std::vector<GpuReading> read_gpus() {
  static const std::optional<os::Library> nvml = open_nvml();
  unsigned count = 0;
  if (!nvml || !call(*nvml, "nvmlDeviceGetCount_v2", &count)) return {};
  std::vector<GpuReading> readings;
  for (unsigned index = 0; index < count; ++index) {
    if (NvmlDevice gpu = nullptr; call(*nvml, "nvmlDeviceGetHandleByIndex_v2", index, &gpu)) {
      readings.push_back(read_gpu(*nvml, gpu));
    }
  }
  return readings;
}

}  // namespace headrace::server

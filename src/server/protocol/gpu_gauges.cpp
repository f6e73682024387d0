#include "protocol/gpu_gauges.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

namespace headrace::server {
namespace {

// NVML's types, which spares the build its header.
using Handle = struct Opaque*;
struct Utilization {
  unsigned gpu_percent, memory_percent;
};
struct Memory {
  uint64_t total, free, used;
};

/// Whether the function exists and succeeds.
template <class... Args>
bool call(void* library, const char* name, Args... args) {
  auto* const function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  return function != nullptr && function(args...) == 0;
}

void* open_nvml() {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr && call(library, "nvmlInit_v2") ? library : nullptr;
}

template <class T>
std::optional<double> read_thousandths(void* nvml, const char* name, Handle gpu) {
  T value = 0;
  if (!call(nvml, name, gpu, &value)) return std::nullopt;
  return static_cast<double>(value) / 1000;
}

GpuReading read_gpu(void* nvml, Handle gpu) {
  GpuReading reading;
  std::array<char, 96> uuid{};
  call(nvml, "nvmlDeviceGetUUID", gpu, uuid.data(), unsigned{uuid.size()});
  reading.uuid = uuid.data();
  if (Utilization rates{}; call(nvml, "nvmlDeviceGetUtilizationRates", gpu, &rates)) {
    reading.utilization = rates.gpu_percent / 100.0;
  }
  if (Memory memory{}; call(nvml, "nvmlDeviceGetMemoryInfo", gpu, &memory)) {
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
  static void* const nvml = open_nvml();
  unsigned count = 0;
  if (nvml == nullptr || !call(nvml, "nvmlDeviceGetCount_v2", &count)) return {};
  std::vector<GpuReading> readings;
  for (unsigned index = 0; index < count; ++index) {
    if (Handle gpu = nullptr; call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &gpu)) {
      readings.push_back(read_gpu(nvml, gpu));
    }
  }
  return readings;
}

}  // namespace headrace::server

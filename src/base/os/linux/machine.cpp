#include "base/os/machine.h"

#include <sys/auxv.h>
#include <fstream>
#include <map>
#include <string>

namespace headrace::os {

MachineMemory machine_memory() {
  std::ifstream file("/proc/meminfo");
  std::map<std::string, uint64_t> kibibytes;
  for (std::string key, unit; file >> key;) {
    file >> kibibytes[key];
    std::getline(file, unit);
  }
  return {1024 * kibibytes["MemTotal:"], 1024 * kibibytes["MemAvailable:"]};
}

CpuTicks cpu_ticks() {
  constexpr int kColumns = 8, kIdle = 3, kWaitingForDisk = 4;
  std::ifstream file("/proc/stat");
  std::string heading;
  file >> heading;
  CpuTicks sums;
  uint64_t ticks = 0;
  for (int column = 0; column < kColumns && file >> ticks; ++column) {
    sums.all += ticks;
    if (column != kIdle && column != kWaitingForDisk) sums.busy += ticks;
  }
  return sums;
}

bool has_arm_dot_product() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace headrace::os

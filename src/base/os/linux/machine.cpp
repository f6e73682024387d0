#include "base/os/machine.h"

#include <sys/auxv.h>
#include <filesystem>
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

// Each GPU has a file: a render node, NVIDIA's own, or that of WSL.
bool may_have_gpu() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const fs::directory_entry& node : fs::directory_iterator("/dev/dri", ignored)) {
    if (node.path().filename().string().starts_with("renderD")) return true;
  }
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/dev/dxg", ignored);
}

bool has_arm_dot_product() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace headrace::os

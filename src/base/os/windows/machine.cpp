#include "base/os/machine.h"

#include <windows.h>

#include <bit>

namespace headrace::os {

MachineMemory machine_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return {status.ullTotalPhys, status.ullAvailPhys};
}

CpuTicks cpu_ticks() {
  FILETIME idle{}, kernel_and_idle{}, user{};
  GetSystemTimes(&idle, &kernel_and_idle, &user);
  const uint64_t all = std::bit_cast<uint64_t>(kernel_and_idle) + std::bit_cast<uint64_t>(user);
  return {all - std::bit_cast<uint64_t>(idle), all};
}

bool may_have_gpu() { return true; }

bool has_arm_dot_product() { return false; }

}  // namespace headrace::os

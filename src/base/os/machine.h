#pragma once

#include <cstdint>

namespace headrace::os {

struct MachineMemory {
  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;  ///< Free, or held by caches that would yield it.
};
MachineMemory machine_memory();

/// Summed over all cores since the machine started, in a unit of the system's choice.
struct CpuTicks {
  uint64_t busy = 0;
  uint64_t all = 0;
};
CpuTicks cpu_ticks();

/// False only if there is surely none. It is far quicker than loading a driver to ask.
bool may_have_gpu();

/// Whether the CPU has Arm's `sdot` and `udot`. Unlike x86, Arm lets only the system ask.
bool has_arm_dot_product();

}  // namespace headrace::os

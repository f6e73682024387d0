#include "base/os/threads.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/os/windows/win32.h"

namespace headrace::os {
namespace {

void* address_of(const std::atomic<uint32_t>& word) {
  return const_cast<std::atomic<uint32_t>*>(&word);
}

int cores_in_machine() { return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)); }

}  // namespace

void name_this_thread(const char* name) {
  SetThreadDescription(GetCurrentThread(), widen(name).c_str());
}

void wait_on_word(const std::atomic<uint32_t>& word, uint32_t value) {
  WaitOnAddress(address_of(word), &value, sizeof value, INFINITE);
}

void wake_all_on_word(const std::atomic<uint32_t>& word) { WakeByAddressAll(address_of(word)); }

int cores_in_affinity() {
  DWORD_PTR allowed = 0, present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  // It is empty for a process that spans several groups of 64 cores.
  return allowed != 0 ? std::popcount(allowed) : cores_in_machine();
}

int cores_in_quota() {
  constexpr DWORD kCapped =
      JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  constexpr int kWholeMachine = 10'000;
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job, nullptr);
  if ((job.ControlFlags & kCapped) != kCapped) return std::numeric_limits<int>::max();
  return (static_cast<int>(job.CpuRate) * cores_in_machine() + kWholeMachine - 1) / kWholeMachine;
}

// Windows wakes a thread on its own core, not on its waker's, so there is none to leave.
int current_core() { return -1; }

void leave_core(int /*core*/, size_t /*least_cores*/) {}

}  // namespace headrace::os

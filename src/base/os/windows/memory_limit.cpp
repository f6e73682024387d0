#include "base/os/memory_limit.h"

#include <windows.h>

namespace headrace::os {

// A container is a job.
std::optional<uint64_t> memory_limit(const std::string& /*root*/) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
  const DWORD limits = job.BasicLimitInformation.LimitFlags;
  if ((limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0) return job.ProcessMemoryLimit;
  if ((limits & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) return job.JobMemoryLimit;
  return std::nullopt;
}

}  // namespace headrace::os

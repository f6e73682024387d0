#pragma once

#include <string>

namespace headrace::os {

/// The cores that the process's cgroups allow it, rounded up; the largest int if they set no quota.
/// `root` is what holds /proc and /sys.
int cgroup_cores(const std::string& root = "");

}  // namespace headrace::os

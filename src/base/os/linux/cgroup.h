#pragma once

#include <string>
#include <vector>

namespace headrace::os {

struct Cgroup {
  std::string folder;
  int version;
};

/// The groups that may limit the process's use of `controller`: its own, and all above it.
std::vector<Cgroup> cgroups_of(const std::string& controller, const std::string& root);

/// The cores that the process's cgroups allow it, rounded up; the largest int if they set no quota.
/// `root` is what holds /proc and /sys.
int cgroup_cores(const std::string& root = "");

}  // namespace headrace::os

#include "base/os/linux/cgroup.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>

namespace headrace::os {
namespace {

int read_quota(std::istream& quota_file, std::istream& period_file) {
  int64_t quota = 0, period = 0;
  if (!(quota_file >> quota) || !(period_file >> period) || quota <= 0 || period <= 0)
    return INT_MAX;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

int cores_in_version_1(const std::string& group) {
  std::ifstream quota(group + "/cpu.cfs_quota_us"), period(group + "/cpu.cfs_period_us");
  return read_quota(quota, period);
}

int cores_in_version_2(const std::string& group) {
  std::ifstream limit(group + "/cpu.max");
  return read_quota(limit, limit);
}

}  // namespace

// In a container the process's own group is mounted as the top.
std::vector<Cgroup> cgroups_of(const std::string& controller, const std::string& root) {
  const std::string mount = root + "/sys/fs/cgroup", old_mount = mount + '/' + controller;
  std::vector<Cgroup> found;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Such as "0::/a/b" in version 2, and "4:cpu,cpuacct:/a/b" in version 1.
    const size_t first = line.find(':') + 1, end = line.find(":/", first);
    if (end == std::string::npos) continue;
    const std::string controllers = "," + line.substr(first, end - first) + ",";
    if (end != first && controllers.find(',' + controller + ',') == std::string::npos) continue;
    for (std::string path = line.substr(end + 1);; path.erase(path.rfind('/'))) {
      found.push_back(end == first ? Cgroup{mount + path, 2} : Cgroup{old_mount + path, 1});
      if (path.empty()) break;
    }
  }
  return found;
}

int cgroup_cores(const std::string& root) {
  int cores = INT_MAX;
  for (const auto& [folder, version] : cgroups_of("cpu", root))
    cores = std::min(cores, version == 2 ? cores_in_version_2(folder) : cores_in_version_1(folder));
  return cores;
}

}  // namespace headrace::os

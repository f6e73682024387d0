#pragma once

#include <map>
#include <string>
#include <vector>

namespace headrace::os {

using Environment = std::map<std::string, std::string>;

struct ExecFailure {
  std::string reason;
  bool is_absent = false;  ///< There is no such program, as opposed to one that cannot be run.
};

/// Turns this process into `command`, found as a shell would find it, with `changes` made to its
/// environment. Returns only if that fails. No other thread may be using the environment.
ExecFailure replace_process(std::vector<std::string> command, const Environment& changes = {});

}  // namespace headrace::os

#pragma once

#include <string>
#include <vector>

#include "ceilings.h"
#include "report.h"

namespace headrace::cli {

struct ProfileFindings {
  std::string model, device;
  Table inputs;
  std::vector<Profile::Call> calls;  ///< At least one.
  std::vector<StepKind> kinds;
  size_t kinds_to_list = 0;
  Ceilings ceilings;
};

/// One HTML page, which has no script and loads nothing.
std::string profile_page(const ProfileFindings& findings);

}  // namespace headrace::cli

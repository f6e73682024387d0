#include "base/os/error.h"

#include <cerrno>
#include <system_error>

namespace headrace::os {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace headrace::os

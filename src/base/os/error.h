#pragma once

#include <string>

namespace headrace::os {

/// Why the calling thread's last operation on a file or stream failed, in the system's words.
std::string last_error();

}  // namespace headrace::os

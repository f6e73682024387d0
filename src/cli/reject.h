#pragma once

#include <fmt/format.h>

#include <utility>

#include "headrace/error.h"

namespace headrace::cli {

/// Ends the command over a fault in its arguments or files.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace headrace::cli

// Distributions ship fmt as a shared library only, and ours must load without it.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include "base/text.h"

namespace headrace {

std::string detail::vformat(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string to_string(const std::vector<int64_t>& values) { return "[" + join(values) + "]"; }

}  // namespace headrace

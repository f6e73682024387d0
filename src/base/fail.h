#pragma once

#include <source_location>

#include "base/text.h"
#include "headrace/error.h"

namespace headrace {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, Pattern<Args...> pattern, const Args&... arguments) {
  throw Error(kind, text<Args...>(pattern, arguments...));
}

[[noreturn]] void broken_invariant(const char* what,
                                   std::source_location where = std::source_location::current());

/// States something that only a fault in headrace can make false.
inline void expect(bool condition, const char* what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) broken_invariant(what, where);
}

}  // namespace headrace

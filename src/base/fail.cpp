#include "base/fail.h"

namespace headrace {

void broken_invariant(const char* what, std::source_location where) {
  const std::string_view path = where.file_name();
  fail(ErrorKind::internal, "internal error at {}:{}: expected {}; please report this",
       path.substr(path.rfind('/') + 1), where.line(), what);
}

}  // namespace headrace

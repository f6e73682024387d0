#include "cpu/backend.h"

#include "base/fail.h"

namespace headrace::cpu {

std::unique_ptr<plan::Backend> make_backend(int /*threads*/) {
  fail(ErrorKind::unsupported, "this build has no CPU kernels; use the reference mode");
}

int available_threads() { return 1; }

std::string instruction_set() { return "none"; }

}  // namespace headrace::cpu

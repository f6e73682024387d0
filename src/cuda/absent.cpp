#include "cuda/backend.h"
#include "cuda/platform.h"
#include "plan/absent_platform.h"

namespace headrace::cuda {
namespace {

constexpr const char* kProblem =
    "headrace was built without CUDA; install the CUDA toolkit's headers and build it again";

class AbsentCuda final : public plan::AbsentPlatform {
 public:
  AbsentCuda() : AbsentPlatform(text("CUDA is not available: {}", kProblem)) {}

  void describe(SystemInfo& info) const override { info.cuda_problem = kProblem; }
};

}  // namespace

const plan::Platform& platform() {
  static const auto* const instance = new AbsentCuda;
  return *instance;
}

std::unique_ptr<plan::Backend> make_backend(int device, const SessionOptions& options) {
  return platform().make_backend(device, options);
}

}  // namespace headrace::cuda

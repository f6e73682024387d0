#include "plan/absent_platform.h"
#include "vulkan/backend.h"
#include "vulkan/platform.h"

namespace headrace::vulkan {
namespace {

constexpr const char* kProblem =
    "headrace was built without Vulkan; install the headers of Vulkan and shaderc and build it "
    "again";

class AbsentVulkan final : public plan::AbsentPlatform {
 public:
  AbsentVulkan() : AbsentPlatform(text("Vulkan is not available: {}", kProblem)) {}

  void describe(SystemInfo& info) const override { info.vulkan_problem = kProblem; }
};

}  // namespace

const plan::Platform& platform() {
  static const auto* const instance = new AbsentVulkan;
  return *instance;
}

std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options) {
  return platform().make_backend(options.device, {});
}

}  // namespace headrace::vulkan

// Each of these makes the driver pose as a lesser one, in a process that has yet to ask it.
#include <cstdio>
#include <cstdlib>

#include "vulkan/driver/api.h"
#include "vulkan/on_vulkan.h"

namespace headrace::test {
namespace {

class VulkanSurvey : public OnVulkan {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (GTEST_FLAG_GET(internal_run_death_test).empty()) OnVulkan::SetUp();
  }

  /// `kChange` alters the core features that the driver reports. What the model throws is printed.
  template <auto kChange>
  static void run_with(DType dtype) {
    auto& functions = const_cast<vulkan::Api&>(vulkan::api());  // NOLINT(*-pro-type-const-cast)
    static const auto real = functions.vkGetPhysicalDeviceFeatures2;
    functions.vkGetPhysicalDeviceFeatures2 = [](VkPhysicalDevice device,
                                                VkPhysicalDeviceFeatures2* head) {
      real(device, head);
      kChange(head->features);
    };
    try {
      ModelWriter()
          .input("x", dtype, {"2"})
          .node("Exp", {"x"}, {"y"})
          .output("y", dtype, {"2"})
          .load({.device = kVulkan})
          .run({{"x", Tensor(dtype, {2})}});
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
    }
    std::exit(0);
  }
};

void drop_int64(VkPhysicalDeviceFeatures& features) { features.shaderInt64 = VK_FALSE; }
void drop_float64(VkPhysicalDeviceFeatures& features) { features.shaderFloat64 = VK_FALSE; }

TEST_F(VulkanSurvey, AMissingRequirementIsNamed) {
  EXPECT_EXIT(run_with<drop_int64>(DType::f32), testing::ExitedWithCode(0),
              "cannot be used: it lacks shaderInt64");
}

TEST_F(VulkanSurvey, AMissingTypeFailsOnlyTheModelsThatUseIt) {
  EXPECT_EXIT(run_with<drop_float64>(DType::f64), testing::ExitedWithCode(0), "float64");
  EXPECT_EXIT(run_with<drop_float64>(DType::f32), testing::ExitedWithCode(0), testing::IsEmpty());
}

}  // namespace
}  // namespace headrace::test

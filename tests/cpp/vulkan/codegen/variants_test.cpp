// The kernels that the device would not choose at the tests' sizes: other variants, 64-bit indices,
// and the code for devices with fewer features.
#include <gtest/gtest.h>

#include "backend/every_variant.h"
#include "support/vulkan.h"

namespace headrace::test {
namespace {

class VulkanCase : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    if (const std::string why = missing_device(BackendKind::vulkan); !why.empty())
      GTEST_SKIP() << why;
  }

  static void check_every_variant(bool is_plain, bool wide_index) {
    const auto make = [&](const gpu::ChoiceOverrides& overrides) {
      vulkan::BackendOptions options = vulkan_options(is_plain);
      options.overrides = overrides;
      return vulkan::make_backend(options);
    };
    test::check_every_variant(BackendKind::vulkan, make, all_cases()[GetParam()], wide_index);
  }
};

TEST_P(VulkanCase, DISABLED_EveryVariantMatchesTheReference) {
  check_every_variant(/*is_plain=*/false, /*wide_index=*/false);
}

TEST_P(VulkanCase, DISABLED_PlainFormsWithWideIndicesMatchTheReference) {
  check_every_variant(/*is_plain=*/true, /*wide_index=*/true);
}

INSTANTIATE_TEST_SUITE_P(Variants, VulkanCase, testing::Range(size_t{0}, all_cases().size()),
                         [](const auto& test) { return all_cases()[test.param].name; });

}  // namespace
}  // namespace headrace::test

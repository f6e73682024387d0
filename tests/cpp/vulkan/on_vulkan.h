#pragma once

#include <gtest/gtest.h>

#include "support/models.h"
#include "support/runner.h"

namespace headrace::test {

inline constexpr Device kVulkan = Device::vulkan();

/// Skips its tests on a machine with no Vulkan device, not even one in software.
class OnVulkan : public testing::Test {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (const std::string why = missing_device(BackendKind::vulkan); !why.empty())
      GTEST_SKIP() << why;
  }

  static void expect_right(const Session& session, const Chain& chain, int64_t rows) {
    const Tensor x = chain.input(rows);
    EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(x));
  }
};

}  // namespace headrace::test

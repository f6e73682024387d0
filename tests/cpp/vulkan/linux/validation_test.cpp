#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "vulkan/availability.h"
#include "vulkan/on_vulkan.h"

namespace headrace::test {
namespace {

using VulkanFailure = OnVulkan;

// The loader drops a layer that does not load without a word, and every test would then pass.
TEST_F(VulkanFailure, TheValidationLayersSeeAMissingBarrier) {
  const char* layers = std::getenv("VK_INSTANCE_LAYERS");
  if (layers == nullptr || *layers == '\0') GTEST_SKIP() << "the validation layers are off";
  const auto race = [] {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    const vulkan::Gpu& gpu = vulkan::usable_gpu(0);
    const auto memory = gpu.device_memory().allocate(16);
    vulkan::CommandStream stream(gpu.logical(), gpu.queue(), gpu.host_memory());
    stream.copy(memory->region, memory->region + 8, 8);
    stream.copy(memory->region + 8, memory->region, 8);
  };
  EXPECT_EXIT(race(), testing::KilledBySignal(SIGTRAP), "SYNC-HAZARD");
}

}  // namespace
}  // namespace headrace::test

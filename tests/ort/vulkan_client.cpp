#include "client.h"

namespace {

using namespace testing;

TEST(Vulkan, ServesTheProvidersOfOtherGpus) {
  std::array<Ort::SessionOptions, 5> options;
  options[0].AppendExecutionProvider("Vulkan");
  options[1].AppendExecutionProvider("DML");
  options[2].AppendExecutionProvider("WebGPU", {{"powerPreference", "high-performance"}});
  options[3].AppendExecutionProvider_ROCM({});
  options[4].AppendExecutionProvider_MIGraphX({});
  const Ort::MemoryInfo memory("Vulkan", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  for (const Ort::SessionOptions& each : options) {
    Ort::Session session(environment(), "affine.onnx", each);
    Ort::IoBinding binding(session);
    binding.BindInput("x", tensor<float>({1, 2}, {1, 2}));
    binding.BindOutput("y", memory);
    session.Run({}, binding);
    const Ort::Value y = std::move(binding.GetOutputValues().at(0));
    EXPECT_EQ(y.GetTensorMemoryInfo().GetAllocatorName(), "Vulkan");
    EXPECT_THAT(elements(run(session, y)), ElementsAre(34, 58));
  }
}

}  // namespace

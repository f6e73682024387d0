// Some of these replace a function of the driver with one that fails, in a process of their own.

#include <cstdlib>
#include <utility>

#include "vulkan/availability.h"
#include "vulkan/on_vulkan.h"

namespace headrace::test {
namespace {

using VulkanFailure = OnVulkan;

vulkan::Api& functions() {
  return const_cast<vulkan::Api&>(vulkan::api());  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

template <VkResult kResult>
constexpr auto kFailing = [](auto... /*arguments*/) { return kResult; };

bool throws(ErrorKind kind, const std::string& message, const std::function<void()>& call) {
  return testing::Matches(fails_with(kind, message))(call);
}

void expect_true_in_child(const std::function<bool()>& scenario) {
  EXPECT_EXIT(std::exit(scenario() ? 0 : 1), testing::ExitedWithCode(0), testing::IsEmpty());
}

TEST_F(VulkanFailure, ALostDeviceIsAnErrorFromThenOn) {
  expect_true_in_child([] {
    const Chain chain;
    const Session session = chain.model().load({.device = kVulkan});
    const NamedTensors inputs{{"x", chain.input(3)}};
    const EnqueuedRun earlier = session.enqueue(inputs, {.output_device = kVulkan});
    synchronize(kVulkan);
    const auto submit = std::exchange(functions().vkQueueSubmit, kFailing<VK_ERROR_DEVICE_LOST>);
    const auto is_refused = [](const auto& call) {
      return throws(ErrorKind::device, "lost", call);
    };
    const bool is_noticed = is_refused([&] { session.run(inputs); });
    functions().vkQueueSubmit = submit;
    return is_noticed && is_refused([&] { session.run(inputs); }) &&
           is_refused([&] { copy_to(inputs.at("x"), kVulkan); }) && earlier.is_done() &&
           device_problem(kVulkan).find("lost") != std::string::npos;
  });
}

TEST_F(VulkanFailure, ADriverWithoutMemoryFailsOnlyThatCall) {
  expect_true_in_child([] {
    const Chain chain;
    const Session session = chain.model().load({.device = kVulkan});
    const Tensor x = chain.input(3);
    const auto survives = [&](auto& function, int64_t rows) {
      const auto real = std::exchange(function, kFailing<VK_ERROR_OUT_OF_DEVICE_MEMORY>);
      const bool is_reported = throws(ErrorKind::out_of_memory, "out of memory",
                                      [&] { session.run({{"x", chain.input(rows)}}); });
      function = real;
      return is_reported && values_of(session.run({{"x", x}}).at(0)) == chain.expected(x);
    };
    return survives(functions().vkAllocateMemory, 70'000) &&
           survives(functions().vkQueueSubmit, 3) && survives(functions().vkEndCommandBuffer, 3) &&
           survives(functions().vkBeginCommandBuffer, 3);
  });
}

TEST_F(VulkanFailure, WhatOnlyCudaHasIsRefused) {
  const ModelWriter model = lookup_model();
  const NamedTensors inputs{{"ids", vector_of<int64_t>(DType::i64, {1})}};
  EXPECT_THAT([&] { model.load({.device = kVulkan}).run(inputs, {.stream = nullptr}); },
              fails_with(ErrorKind::invalid_argument, "the session runs on vulkan:0"));

  const auto make = [](const CustomNode&) {
    return CustomKernel{[](KernelContext&) {}, {Memory::device}, {Memory::device}};
  };
  EXPECT_THAT(
      [&] {
        model.load({.device = kVulkan, .custom_operators = {{"", "Gather", make}}}).run(inputs);
      },
      fails_with(ErrorKind::unsupported, "have it ask for Memory::host"));
}

TEST_F(VulkanFailure, ADeviceThatIsNotThereIsNamed) {
  EXPECT_THAT([] { lookup_model().load({.device = Device::vulkan(99)}); },
              fails_with(ErrorKind::device, "there is no device 99"));
}

}  // namespace
}  // namespace headrace::test

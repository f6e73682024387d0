#include "vulkan/availability.h"

#include <string>
#include <vector>

#include "base/fail.h"
#include "base/os/machine.h"
#include "vulkan/jit/shader_compiler.h"

namespace headrace::vulkan {
namespace {

std::optional<int> first_discrete_gpu() {
  if (!os::may_have_gpu()) return std::nullopt;
  try {
    const std::vector<PhysicalDevice>& devices = physical_devices();
    for (int index = 0; index < std::ssize(devices); ++index) {
      if (devices[index].info.type == SystemInfo::VulkanDevice::Type::discrete) return index;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): with no driver, there is no telling.
  }
  return std::nullopt;
}

std::vector<std::string> names_of(const Features& features) {
  std::vector<std::string> names;
  if (features.float16) names.emplace_back("float16");
  if (features.float64) names.emplace_back("float64");
  if (features.integer_dot_product) names.emplace_back("integer dot products");
  if (features.subgroup_arithmetic) names.emplace_back("subgroup arithmetic");
  if (!features.cooperative_matrices.empty()) names.emplace_back("cooperative matrices");
  return names;
}

}  // namespace

Gpu& usable_gpu(int index) {
  try {
    Gpu& gpu = Gpu::at(index);
    describe_shader_compiler();
    return gpu;
  } catch (const Error& error) {
    fail(error.kind(), "Vulkan is not available: {}", error.what());
  }
}

Features usable_features(const PhysicalDevice& device) {
  Features features = device.features;
  if (!features.cooperative_matrices.empty() && !compiles_cooperative_matrices())
    features.cooperative_matrices.clear();
  return features;
}

void describe_system(SystemInfo& info) {
  try {
    const std::vector<PhysicalDevice>& devices = physical_devices();
    for (const PhysicalDevice& device : devices) info.vulkan_devices.push_back(device.info);
    const uint32_t version = api().version;
    info.libraries.push_back({"Vulkan loader",
                              text("{}.{}.{}", VK_API_VERSION_MAJOR(version),
                                   VK_API_VERSION_MINOR(version), VK_API_VERSION_PATCH(version)),
                              api().path});
    usable_device(0);
    info.libraries.push_back(describe_shader_compiler());
    for (size_t i = 0; i < devices.size(); ++i)
      info.vulkan_devices[i].features = names_of(usable_features(devices[i]));
  } catch (const Error& error) {
    info.vulkan_problem = error.what();
  }
}

std::optional<std::string> problem_of_discrete_gpu() {
  const std::optional<int> index = first_discrete_gpu();
  if (!index) return std::nullopt;
  try {
    usable_device(*index);
    describe_shader_compiler();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace headrace::vulkan

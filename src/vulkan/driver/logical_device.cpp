#include "vulkan/driver/logical_device.h"

#include <algorithm>
#include <array>
#include <vector>

#include "vulkan/driver/cooperative_matrix.h"

namespace headrace::vulkan {
namespace {

constexpr std::array kQueuePriorities{1.0F, 1.0F};

VkPhysicalDeviceVulkan12Features wanted_of(const VkPhysicalDeviceVulkan12Features& offered) {
  return {.sType = offered.sType,
          .storageBuffer8BitAccess = VK_TRUE,
          .shaderBufferInt64Atomics = offered.shaderBufferInt64Atomics,
          .shaderFloat16 = offered.shaderFloat16,
          .shaderInt8 = VK_TRUE,
          .scalarBlockLayout = VK_TRUE,
          .uniformBufferStandardLayout = offered.uniformBufferStandardLayout,
          .shaderSubgroupExtendedTypes = offered.shaderSubgroupExtendedTypes,
          .timelineSemaphore = VK_TRUE,
          .bufferDeviceAddress = VK_TRUE,
          .vulkanMemoryModel = offered.vulkanMemoryModel & offered.vulkanMemoryModelDeviceScope,
          .vulkanMemoryModelDeviceScope = offered.vulkanMemoryModelDeviceScope,
          .subgroupBroadcastDynamicId = offered.subgroupBroadcastDynamicId};
}

}  // namespace

LogicalDevice::LogicalDevice(const PhysicalDevice& physical) : physical_(physical) {
  open();
  make_layouts();
}

uint32_t LogicalDevice::queue_count() const {
  return std::min<uint32_t>(physical_.queues.queueCount, kQueuePriorities.size());
}

void LogicalDevice::open() {
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = physical_.queue_family,
                                       .queueCount = queue_count(),
                                       .pQueuePriorities = kQueuePriorities.data()};
  const VkPhysicalDeviceFeatures features10{.shaderFloat64 = physical_.features10.shaderFloat64,
                                            .shaderInt64 = VK_TRUE,
                                            .shaderInt16 = VK_TRUE};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queues,
                          .pEnabledFeatures = &features10};
  VkPhysicalDeviceVulkan11Features features11{.sType = physical_.features11.sType,
                                              .storageBuffer16BitAccess = VK_TRUE};
  VkPhysicalDeviceVulkan12Features features12 = wanted_of(physical_.features12);
  chain(info, features11);
  chain(info, features12);

  std::vector<const char*> extensions;
  const auto enable_if = [&](bool is_wanted, const char* name, auto& features) {
    if (!is_wanted) return;
    extensions.push_back(name);
    chain(info, features);
  };
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .subgroupSizeControl = physical_.pins_subgroups ? VK_TRUE : VK_FALSE,
      .computeFullSubgroups = VK_TRUE};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot_products{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
      .shaderIntegerDotProduct = VK_TRUE};
  cooperative_matrix::Support matrices{.is_supported = VK_TRUE};
  enable_if(physical_.fills_subgroups, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, subgroups);
  enable_if(physical_.features.integer_dot_product,
            VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, dot_products);
  enable_if(!physical_.features.cooperative_matrices.empty(), cooperative_matrix::kExtension,
            matrices);
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  check(api().vkCreateDevice(physical_.handle, &info, nullptr, &handle_), "open a device");
}

void LogicalDevice::make_layouts() {
  const VkDescriptorSetLayoutBinding words{
      .binding = 0,
      .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
      .descriptorCount = 1,
      .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = 1,
      .pBindings = &words};
  check(api().vkCreateDescriptorSetLayout(handle_, &set, nullptr, &words_layout_),
        "create a layout");
  const VkPipelineLayoutCreateInfo pipeline{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .setLayoutCount = 1,
                                            .pSetLayouts = &words_layout_};
  check(api().vkCreatePipelineLayout(handle_, &pipeline, nullptr, &pipeline_layout_),
        "create a layout");
}

}  // namespace headrace::vulkan

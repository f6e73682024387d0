#pragma once

#include <cstdint>
#include <vector>

#include "base/key.h"
#include "headrace/system.h"
#include "vulkan/driver/api.h"
#include "vulkan/features.h"

namespace headrace::vulkan {

/// What a driver says of one of its devices. Asking opens nothing.
struct PhysicalDevice {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  /// Without `features`. If it has a `problem`, what follows may be blank.
  SystemInfo::VulkanDevice info;
  Features features;  ///< Whatever the shader compiler.
  /// Whether `features.subgroup_size` is to be asked for, with VK_EXT_subgroup_size_control.
  bool pins_subgroups = false;
  bool fills_subgroups = false;

  VkPhysicalDeviceFeatures features10{};
  VkPhysicalDeviceVulkan11Features features11{};
  VkPhysicalDeviceVulkan12Features features12{};
  VkPhysicalDeviceLimits limits{};
  VkPhysicalDeviceMemoryProperties memory{};
  VkDeviceSize most_allocation_bytes = 0;
  Key driver_key;  ///< Of all that a pipeline cache depends on.

  uint32_t queue_family = 0;
  VkQueueFamilyProperties queues{};
};

/// The best first: usable ones, and among those discrete, integrated, other and software ones.
/// Throws if there is none.
const std::vector<PhysicalDevice>& physical_devices();

/// Throws unless there is such a device, without a problem.
const PhysicalDevice& usable_device(int index);

}  // namespace headrace::vulkan

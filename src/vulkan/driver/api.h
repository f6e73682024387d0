// Vulkan's loader, opened when first needed, and the process's one instance.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.h"

namespace headrace::vulkan {

// clang-format off
#define HEADRACE_VULKAN_FUNCTIONS(X) \
  X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties) \
  X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2) \
  X(vkGetPhysicalDeviceMemoryProperties) X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkCreateDevice) X(vkGetDeviceQueue) X(vkQueueSubmit) \
  X(vkCreateSemaphore) X(vkGetSemaphoreCounterValue) X(vkWaitSemaphores) \
  X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkBindBufferMemory) \
  X(vkGetBufferDeviceAddress) X(vkAllocateMemory) X(vkFreeMemory) X(vkMapMemory) \
  X(vkCreateShaderModule) X(vkDestroyShaderModule) X(vkCreateComputePipelines) X(vkDestroyPipeline) \
  X(vkCreatePipelineCache) X(vkDestroyPipelineCache) X(vkGetPipelineCacheData) \
  X(vkCreatePipelineLayout) X(vkCreateDescriptorSetLayout) X(vkCreateDescriptorPool) \
  X(vkDestroyDescriptorPool) X(vkAllocateDescriptorSets) X(vkUpdateDescriptorSets) \
  X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkAllocateCommandBuffers) \
  X(vkFreeCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer) \
  X(vkCmdBindPipeline) X(vkCmdBindDescriptorSets) X(vkCmdDispatch) X(vkCmdCopyBuffer) \
  X(vkCmdPipelineBarrier) X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) \
  X(vkCreateQueryPool) X(vkDestroyQueryPool) X(vkGetQueryPoolResults)
// clang-format on

struct Api {
#define HEADRACE_DECLARE(name) PFN_##name name = nullptr;
  HEADRACE_DECLARE(vkGetInstanceProcAddr)
  HEADRACE_VULKAN_FUNCTIONS(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE

  VkInstance instance = VK_NULL_HANDLE;
  uint32_t version = 0;  ///< Of the loader.
  std::string path;
};

/// Throws what is missing: the loader, or a driver.
const Api& api();

/// Of the drivers and the shader compiler. Enter it before any lock or static's initialiser, since
/// a thread that sleeps there must hold up none inside.
ExitGate& exit_gate();

/// Only the main thread's exit is seen coming. Another's runs the latest handlers first, so this is
/// called after whatever makes static objects on first use.
void close_gate_before_newest_statics();

/// Held around every call of a driver, which the process's exit then waits for. Throws if this
/// process has no drivers any more.
class DriverScope {
 public:
  DriverScope();

 private:
  ExitGate::Pass pass_;
};

/// Calls `release` unless the drivers are gone or going, and what it frees with them.
template <class Release>
void clean_up(const Release& release) noexcept {
  if (is_exiting()) return;
  try {
    const DriverScope scope;
    release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they are gone.
  }
}

/// Has `finish`, which must not throw, called as the process exits, once no other thread is in a
/// driver.
void before_drivers_exit(void (*finish)());

/// Throws if `result` is an error. `action` completes "cannot ...".
void check(VkResult result, std::string_view action);

/// The list that `query` gives when called for its length, and then for its items.
template <class Item, class Query>
std::vector<Item> enumerate(const Query& query, const Item& blank = {}) {
  uint32_t count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count, blank);
  query(&count, items.data());
  items.resize(count);
  return items;
}

/// Puts `extension` into the chain of structures that starts at `head`.
template <class Head, class Extension>
void chain(Head& head, Extension& extension) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only some heads declare it constant.
  extension.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &extension;
}

}  // namespace headrace::vulkan

#pragma once

#include <cstdint>

#include "vulkan/driver/logical_device.h"

namespace headrace::vulkan {

/// For one thread at a time, and so are its command buffers.
class CommandPool {
 public:
  explicit CommandPool(const LogicalDevice& device);

  Owned<VkCommandBuffer> allocate() const;

 private:
  VkDevice device_;
  Owned<VkCommandPool> handle_;
};

enum class Submissions : uint8_t { one, many };

/// Discards what it held.
void begin_commands(VkCommandBuffer commands, Submissions submissions);

/// With a `full_barrier`, so that whatever is submitted later follows it.
void end_commands(VkCommandBuffer commands);

/// Kernels after it see what those before it wrote.
void kernel_barrier(VkCommandBuffer commands);

/// Kernels, copies and the host after it see what kernels and copies before it wrote.
void full_barrier(VkCommandBuffer commands);

}  // namespace headrace::vulkan

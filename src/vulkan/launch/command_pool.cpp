#include "vulkan/launch/command_pool.h"

namespace headrace::vulkan {

CommandPool::CommandPool(const LogicalDevice& device) : device_(device.handle()) {
  const VkCommandPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                     .queueFamilyIndex = device.physical().queue_family};
  handle_ = device.make(api().vkCreateCommandPool, api().vkDestroyCommandPool, info,
                        "create a command pool");
}

Owned<VkCommandBuffer> CommandPool::allocate() const {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = handle_.get(),
                                         .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                         .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(api().vkAllocateCommandBuffers(device_, &info, &commands), "record commands");
  return {commands, [device = device_, pool = handle_](VkCommandBuffer owned) noexcept {
            clean_up([&] { api().vkFreeCommandBuffers(device, pool.get(), 1, &owned); });
          }};
}

void begin_commands(VkCommandBuffer commands, Submissions submissions) {
  const VkCommandBufferUsageFlags usage = submissions == Submissions::one
                                              ? VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
                                              : VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = usage};
  check(api().vkBeginCommandBuffer(commands, &info), "record commands");
}

void end_commands(VkCommandBuffer commands) {
  full_barrier(commands);
  check(api().vkEndCommandBuffer(commands), "record commands");
}

void kernel_barrier(VkCommandBuffer commands) {
  constexpr VkPipelineStageFlags kKernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  const VkMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  api().vkCmdPipelineBarrier(commands, kKernels, kKernels, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void full_barrier(VkCommandBuffer commands) {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT |
                                   VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = kWrites,
                                .dstAccessMask = kReads | kWrites};
  api().vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                             &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace headrace::vulkan

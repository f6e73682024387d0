#include "vulkan/driver/device_queue.h"

#include <chrono>
#include <thread>

namespace headrace::vulkan {
namespace {

/// A thread that sleeps in the driver wakes tens of microseconds late, which short runs would feel.
constexpr auto kLongestSpin = std::chrono::milliseconds(10);

}  // namespace

DeviceQueue::DeviceQueue(const LogicalDevice& device, uint32_t index) : device_(device) {
  api().vkGetDeviceQueue(device.handle(), device.physical().queue_family, index, &handle_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  check(api().vkCreateSemaphore(device.handle(), &info, nullptr, &timeline_), "create a semaphore");
}

Ticket DeviceQueue::submit(std::span<const VkCommandBuffer> commands) {
  const std::scoped_lock lock(mutex_);
  const Ticket ticket = latest_ + 1;
  const VkTimelineSemaphoreSubmitInfo value{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &value,
                          .commandBufferCount = static_cast<uint32_t>(commands.size()),
                          .pCommandBuffers = commands.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline_};
  check(is_lost_ ? VK_ERROR_DEVICE_LOST
                 : noting_loss(api().vkQueueSubmit(handle_, 1, &info, VK_NULL_HANDLE)),
        "run anything");
  latest_ = ticket;
  return ticket;
}

bool DeviceQueue::has_done(Ticket ticket) const {
  const VkResult result = poll(ticket);
  return result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST;
}

void DeviceQueue::wait(Ticket ticket) const {
  VkResult result = poll(ticket);
  if (result == VK_NOT_READY && !device_.physical().features.is_software) {
    const auto deadline = std::chrono::steady_clock::now() + kLongestSpin;
    for (; result == VK_NOT_READY && std::chrono::steady_clock::now() < deadline;
         result = poll(ticket))
      std::this_thread::yield();
  }
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &timeline_,
                                 .pValues = &ticket};
  while (result == VK_NOT_READY) {
    check(noting_loss(api().vkWaitSemaphores(device_.handle(), &info, UINT64_MAX)),
          "finish the work");
    result = poll(ticket);
  }
  check(result, "finish the work");
}

VkResult DeviceQueue::poll(Ticket ticket) const {
  if (is_lost_) return VK_ERROR_DEVICE_LOST;
  if (ticket <= known_done_) return VK_SUCCESS;
  Ticket done = 0;
  VkResult result = api().vkGetSemaphoreCounterValue(device_.handle(), timeline_, &done);
  if (done == UINT64_MAX) result = VK_ERROR_DEVICE_LOST;  // How Windows releases every waiter.
  if (result != VK_SUCCESS) return noting_loss(result);
  known_done_ = done;  // A slower thread may set it back, which costs only a query.
  return ticket <= done ? VK_SUCCESS : VK_NOT_READY;
}

VkResult DeviceQueue::noting_loss(VkResult result) const {
  if (result == VK_ERROR_DEVICE_LOST) is_lost_ = true;
  return result;
}

}  // namespace headrace::vulkan

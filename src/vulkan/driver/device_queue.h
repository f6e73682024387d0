#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

#include "vulkan/driver/logical_device.h"

namespace headrace::vulkan {

/// The place of a submission in its queue, from 1.
using Ticket = uint64_t;

/// One of a device's queues, with a timeline semaphore that counts what it has done. Any thread may
/// use it. Once the device is lost, all but `has_done` throw.
class DeviceQueue {
 public:
  DeviceQueue(const LogicalDevice& device, uint32_t index);

  Ticket submit(std::span<const VkCommandBuffer> commands);
  Ticket latest() const { return latest_; }

  /// Nothing is pending on a lost device.
  bool has_done(Ticket ticket) const;
  void wait(Ticket ticket) const;

 private:
  VkResult poll(Ticket ticket) const;
  VkResult noting_loss(VkResult result) const;

  const LogicalDevice& device_;
  VkQueue handle_ = VK_NULL_HANDLE;
  VkSemaphore timeline_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::atomic<Ticket> latest_ = 0;
  mutable std::atomic<Ticket> known_done_ = 0;
  mutable std::atomic<bool> is_lost_ = false;
};

}  // namespace headrace::vulkan

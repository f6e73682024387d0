#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/accelerator.h"
#include "vulkan/launch/command_stream.h"

namespace headrace::vulkan {

/// The process-wide state of one device. Made once and never destroyed.
///
/// Every run and every copy of a caller's tensor goes to one queue, and so follows all before it.
class Gpu final : public gpu::Accelerator {
 public:
  /// Throws why it cannot be used.
  static Gpu& at(int index);

  Device device() const override { return Device::vulkan(index_); }
  const LogicalDevice& logical() const { return logical_; }
  DeviceQueue& queue() const { return queue_; }
  Allocator& device_memory() const { return device_memory_; }
  Allocator& host_memory() const { return host_memory_; }

  std::shared_ptr<void> allocate_private(size_t bytes) const override;
  std::shared_ptr<void> allocate_public(size_t bytes) const override;
  void upload(void* target, const Tensor& source) const override;
  void download(const Tensor& target, const void* source) const override;

  /// As `Platform::copy`, for tensors on this device or the host.
  void copy(const Tensor& source, const Tensor& target) const;

  /// Throws if the tensor is not in this device's memory, which a kernel would find out by losing
  /// the device.
  Region region_of(const Tensor& tensor) const;
  /// Of memory that is known to be there.
  Region region_at(gpu::Address address) const;

  /// Waits for all that was submitted.
  void synchronize() const;

 private:
  /// For copies that belong to no call.
  struct Copier {
    std::mutex mutex;
    std::optional<CommandStream> stream;
  };

  Gpu(int index, const PhysicalDevice& physical);
  static void finish_all();
  void copy_with(Copier& copier, DeviceQueue& queue,
                 const std::function<void(CommandStream&)>& add_copy) const;
  DeviceQueue& loading_queue() const { return second_queue_ ? *second_queue_ : queue_; }

  int index_;
  LogicalDevice logical_;
  mutable DeviceQueue queue_;
  mutable std::optional<DeviceQueue> second_queue_;
  mutable Allocator device_memory_;
  mutable Allocator host_memory_;
  mutable Copier for_weights_;
  mutable Copier for_tensors_;
};

}  // namespace headrace::vulkan

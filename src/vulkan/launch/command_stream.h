#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gpu/host_bundle.h"
#include "vulkan/driver/device_queue.h"
#include "vulkan/launch/command_pool.h"
#include "vulkan/memory/allocator.h"

namespace headrace::vulkan {

/// Gathers one thread's copies and recorded commands into submissions. It stays only a few of those
/// ahead of the GPU, so its memory is bounded however large a copy or long a loop.
class CommandStream {
 public:
  static constexpr size_t kMostPending = gpu::HostBundle::kRingSlices;

  CommandStream(const LogicalDevice& device, DeviceQueue& queue, Allocator& host_memory);
  CommandStream(const CommandStream&) = delete;
  CommandStream& operator=(const CommandStream&) = delete;
  /// Waits for what was submitted.
  ~CommandStream();

  // Copies may run at the same time, unless `barrier`, `execute` or `submit` stands between them.

  /// Reads the tensors now.
  void upload(Region target, const gpu::HostBundle& source);
  /// Writes the tensors no later than `finish`.
  void download(gpu::HostBundle target, Region source);
  void copy(Region target, Region source, size_t bytes);
  void barrier();

  /// `commands` ended with `end_commands`, and stay until they are done.
  void execute(VkCommandBuffer commands);

  /// Returns the ticket of all that it was given so far.
  Ticket submit();
  /// Submits, waits, and writes what was downloaded.
  void finish();
  bool has_undelivered() const;

 private:
  struct Delivery {
    std::shared_ptr<const gpu::HostBundle> target;
    size_t begin;
    std::span<const std::byte> staged;
  };
  /// One submission, and what it uses. The frames are filled in turn.
  struct Frame {
    std::vector<VkCommandBuffer> submitted;
    std::vector<Owned<VkCommandBuffer>> for_copies;
    size_t used_for_copies = 0;
    std::shared_ptr<const Allocation> staging;
    size_t staged_bytes = 0;
    std::vector<Delivery> deliveries;
    Ticket ticket = 0;
  };
  struct Slice {
    Region region;
    std::span<std::byte> bytes;
  };

  Frame& frame() { return frames_.at(current_); }
  Slice take_staging(size_t most_bytes);
  void close_copies();
  void send();
  void recycle(Frame& frame);

  DeviceQueue& queue_;
  Allocator& host_memory_;
  CommandPool pool_;
  std::array<Frame, kMostPending> frames_;
  size_t current_ = 0;
  VkCommandBuffer copies_ = VK_NULL_HANDLE;  ///< Being recorded, if any.
  Ticket latest_ = 0;
};

}  // namespace headrace::vulkan

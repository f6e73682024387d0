#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>

#include "gpu/accelerator.h"
#include "vulkan/driver/logical_device.h"

namespace headrace::vulkan {

/// Memory as commands name it. Kernels name it by its address.
struct Region {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;

  Region operator+(size_t bytes) const { return {buffer, offset + bytes}; }
};

struct Allocation {
  gpu::Address address = 0;
  Region region;
  std::byte* host = nullptr;  ///< Null for the device's own memory.
};

/// Memory of one kind. Drivers allow few allocations, and are slow at each, so all but large ones
/// are cut from shared blocks. Any thread may use it.
class Allocator {
 public:
  /// Of every address and size.
  static constexpr size_t kAlignment = 256;

  enum class Place : uint8_t { device, host };

  Allocator(const LogicalDevice& device, Place place) : device_(device), place_(place) {}

  /// Dropping it waits for nothing.
  std::shared_ptr<const Allocation> allocate(size_t bytes);

  /// Empty unless all the bytes lie in one of its blocks.
  std::optional<Region> find(gpu::Address address, size_t bytes) const;

  /// What the driver has given it.
  size_t reserved_bytes() const;

 private:
  struct Block;

  std::optional<Allocation> take_from_shared_blocks(size_t bytes);
  Allocation take_from_new_block(size_t bytes);
  std::shared_ptr<Block> make_block(size_t bytes) const;
  Owned<VkDeviceMemory> allocate_memory(const VkMemoryRequirements& needs) const;
  void give_back(gpu::Address address, size_t bytes);

  const LogicalDevice& device_;
  const Place place_;
  mutable std::shared_mutex mutex_;
  std::map<gpu::Address, std::shared_ptr<Block>> blocks_;
};

}  // namespace headrace::vulkan

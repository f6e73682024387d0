#include "vulkan/memory/allocator.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "vulkan/memory/free_ranges.h"

namespace headrace::vulkan {
namespace {

constexpr size_t kDeviceBlockBytes = size_t{64} << 20;
constexpr size_t kHostBlockBytes = size_t{16} << 20;
constexpr size_t kFewestSharers = 4;

constexpr VkBufferUsageFlags kEveryUse =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
    VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
    VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;

/// Drivers list the plainer and faster types first.
uint32_t choose_memory_type(const VkPhysicalDeviceMemoryProperties& memory, uint32_t allowed,
                            Allocator::Place place) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  using Wishes = std::array<VkMemoryPropertyFlags, 2>;
  const Wishes wishes = place == Allocator::Place::device
                            ? Wishes{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}
                            : Wishes{kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMappable};
  for (const VkMemoryPropertyFlags wish : wishes) {
    for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      const bool is_allowed = (allowed >> type & 1) != 0;
      if (is_allowed && (std::data(memory.memoryTypes)[type].propertyFlags & wish) == wish)
        return type;
    }
  }
  fail(ErrorKind::device, "the GPU offers no memory for buffers");
}

}  // namespace

struct Allocator::Block {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Allocation start;
  size_t bytes;
  FreeRanges free;
  bool is_shared = false;

  std::optional<Allocation> take(size_t size) {
    const std::optional<size_t> offset = free.take(size);
    if (!offset) return std::nullopt;
    return Allocation{start.address + *offset, start.region + *offset,
                      start.host == nullptr ? nullptr : start.host + *offset};
  }
};

std::shared_ptr<const Allocation> Allocator::allocate(size_t bytes) {
  const DriverScope scope;
  const VkDeviceSize most = device_.physical().most_allocation_bytes;
  if (bytes > most - 2 * kAlignment) {
    fail(ErrorKind::out_of_memory,
         "cannot allocate {} bytes on the GPU: its driver allows {} in one piece", bytes, most);
  }
  bytes = round_up(std::max<size_t>(bytes, 1), kAlignment);
  const std::optional<Allocation> shared = take_from_shared_blocks(bytes);
  const auto release = [this, bytes](const Allocation* allocation) {
    const std::unique_ptr<const Allocation> owner(allocation);
    clean_up([&] { give_back(allocation->address, bytes); });
  };
  return {new Allocation(shared ? *shared : take_from_new_block(bytes)), release};
}

std::optional<Allocation> Allocator::take_from_shared_blocks(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [address, block] : blocks_) {
    if (!block->is_shared || bytes > block->bytes / kFewestSharers) continue;
    if (const std::optional<Allocation> taken = block->take(bytes)) return taken;
  }
  return std::nullopt;
}

Allocation Allocator::take_from_new_block(size_t bytes) {
  const size_t shared_bytes = place_ == Place::device ? kDeviceBlockBytes : kHostBlockBytes;
  std::shared_ptr<Block> block;
  if (bytes <= shared_bytes / kFewestSharers) {
    try {
      block = make_block(shared_bytes);
      block->is_shared = true;
    } catch (const Error& error) {  // There may still be room for the bytes alone.
      if (error.kind() != ErrorKind::out_of_memory) throw;
    }
  }
  if (!block) block = make_block(bytes);
  const Allocation taken = block->take(bytes).value();
  const std::scoped_lock lock(mutex_);
  blocks_.emplace(taken.address, std::move(block));
  return taken;
}

std::shared_ptr<Allocator::Block> Allocator::make_block(size_t bytes) const {
  const Api& vk = api();
  VkDevice device = device_.handle();
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = bytes + kAlignment,  // A driver may align it less.
                                .usage = kEveryUse};
  const Owned<VkBuffer> buffer =
      device_.make(vk.vkCreateBuffer, vk.vkDestroyBuffer, info, text("allocate {} bytes", bytes));
  VkMemoryRequirements needs{};
  vk.vkGetBufferMemoryRequirements(device, buffer.get(), &needs);
  const Owned<VkDeviceMemory> memory = allocate_memory(needs);
  check(vk.vkBindBufferMemory(device, buffer.get(), memory.get(), 0), "bind memory");

  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = buffer.get()};
  const gpu::Address address = vk.vkGetBufferDeviceAddress(device, &which);
  const size_t padding = round_up(address, kAlignment) - address;
  Allocation start{address + padding, {buffer.get(), padding}};
  if (place_ == Place::host) {
    void* mapped = nullptr;
    check(vk.vkMapMemory(device, memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), "map memory");
    start.host = static_cast<std::byte*>(mapped) + padding;
  }
  return std::make_shared<Block>(Block{memory, buffer, start, bytes, FreeRanges(bytes)});
}

Owned<VkDeviceMemory> Allocator::allocate_memory(const VkMemoryRequirements& needs) const {
  const VkPhysicalDeviceMemoryProperties& memory = device_.physical().memory;
  const uint32_t type = choose_memory_type(memory, needs.memoryTypeBits, place_);
  const std::string action = text("allocate {} bytes", needs.size);
  const uint32_t heap = std::data(memory.memoryTypes)[type].heapIndex;
  if (needs.size > std::data(memory.memoryHeaps)[heap].size)
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY, action);
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  .pNext = &flags,
                                  .allocationSize = needs.size,
                                  .memoryTypeIndex = type};
  return device_.make(api().vkAllocateMemory, api().vkFreeMemory, info, action);
}

// One empty shared block stays, so that a small tensor does not cost an allocation each time.
void Allocator::give_back(gpu::Address address, size_t bytes) {
  std::shared_ptr<Block> emptied;  // Freed after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = std::prev(blocks_.upper_bound(address));
  Block& block = *found->second;
  block.free.give_back(address - found->first, bytes);
  if (!block.free.is_all_free()) return;
  const auto is_spare = [](const auto& entry) {
    return entry.second->is_shared && entry.second->free.is_all_free();
  };
  if (!block.is_shared || std::ranges::count_if(blocks_, is_spare) > 1)
    emptied = std::move(blocks_.extract(found).mapped());
}

std::optional<Region> Allocator::find(gpu::Address address, size_t bytes) const {
  const std::shared_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return std::nullopt;
  const Block& block = *std::prev(after)->second;
  const size_t offset = address - block.start.address;
  if (offset > block.bytes || bytes > block.bytes - offset) return std::nullopt;
  return block.start.region + offset;
}

size_t Allocator::reserved_bytes() const {
  const std::shared_lock lock(mutex_);
  size_t bytes = 0;
  for (const auto& [address, block] : blocks_) bytes += block->bytes;
  return bytes;
}

}  // namespace headrace::vulkan

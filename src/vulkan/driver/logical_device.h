#pragma once

#include <memory>
#include <type_traits>

#include "vulkan/driver/physical_device.h"

namespace headrace::vulkan {

/// Owns a driver object. Whatever uses it on the GPU must have finished before it is dropped.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// An open device, with every feature that its kernels may use. It is never closed.
/// Use it, and all that is made on it, within a `DriverScope`.
class LogicalDevice {
 public:
  /// The most that a kernel's words may take: what every device allows a uniform buffer.
  static constexpr size_t kWordsRangeBytes = size_t{16} << 10;

  explicit LogicalDevice(const PhysicalDevice& physical);

  const PhysicalDevice& physical() const { return physical_; }
  VkDevice handle() const { return handle_; }
  /// Two if the family has them, so that loading a model does not wait for the others' runs.
  uint32_t queue_count() const;

  // Every kernel has one binding: its words, as a dynamic uniform buffer.
  VkDescriptorSetLayout words_layout() const { return words_layout_; }
  VkPipelineLayout pipeline_layout() const { return pipeline_layout_; }

  template <class Handle>
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  template <class Handle>
  Owned<Handle> own(Handle handle, Destroy<Handle> destroy) const {
    return {handle, [device = handle_, destroy](Handle owned) noexcept {
              clean_up([&] { destroy(device, owned, nullptr); });
            }};
  }

  /// With a `vkCreate` function and its `vkDestroy`. `action` is as for `check`.
  template <class Create, class Handle, class Info>
  Owned<Handle> make(Create create, Destroy<Handle> destroy, const Info& info,
                     std::string_view action) const {
    Handle handle = VK_NULL_HANDLE;
    check(create(handle_, &info, nullptr, &handle), action);
    return own(handle, destroy);
  }

 private:
  void open();
  void make_layouts();

  const PhysicalDevice& physical_;
  VkDevice handle_ = VK_NULL_HANDLE;
  VkDescriptorSetLayout words_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout pipeline_layout_ = VK_NULL_HANDLE;
};

}  // namespace headrace::vulkan

#include "vulkan/platform.h"

#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "gpu/tensors.h"
#include "vulkan/availability.h"
#include "vulkan/backend.h"

namespace headrace::vulkan {
namespace {

class VulkanPlatform final : public plan::Platform {
 public:
  void describe(SystemInfo& info) const override { describe_system(info); }
  bool may_be_default() const override { return problem_of_discrete_gpu() == ""; }
  std::string why_passed_over() const override { return problem_of_discrete_gpu().value_or(""); }

  void check_health(int index) const override {
    const Gpu& gpu = usable_gpu(index);
    const DriverScope scope;
    // A driver may tell of a lost device in either call.
    gpu.queue().has_done(gpu.queue().latest());
    gpu.queue().submit({});
  }

  std::unique_ptr<plan::Backend> make_backend(int index,
                                              const SessionOptions& options) const override {
    return vulkan::make_backend({.device = index,
                                 .deterministic = options.deterministic,
                                 .memory_limit = options.gpu_mem_limit,
                                 .lanes = options.lanes ? plan::kMostLanes : 1,
                                 .cache_folder = options.cache_folder});
  }

  Tensor allocate(int index, DType dtype, std::vector<int64_t> shape) const override {
    return gpu::allocate_tensor(usable_gpu(index), dtype, std::move(shape));
  }

  // Host tensors are staged, wherever they lie.
  Tensor allocate_pinned(int /*index*/, DType dtype, std::vector<int64_t> shape) const override {
    return {dtype, std::move(shape)};
  }

  Tensor open_shared_memory(int /*index*/, std::span<const std::byte> /*handle*/,
                            size_t /*bytes*/) const override {
    fail(ErrorKind::invalid_argument, "only CUDA's memory can be opened by a handle");
  }

  void synchronize(int index, std::optional<Stream> /*stream*/) const override {
    usable_gpu(index).synchronize();
  }

  void copy(const Tensor& source, const Tensor& target) const override {
    const Device from = source.device();
    const Device to = target.device();
    const bool is_direct =
        from == to ? !overlap(source, target) : from == Device::cpu() || to == Device::cpu();
    if (is_direct) return usable_gpu((to == Device::cpu() ? from : to).index).copy(source, target);
    const Tensor between(source.dtype(), source.shape());
    copy(source, between);
    copy(between, target);
  }
};

}  // namespace

const plan::Platform& platform() {
  static const auto* const instance = new VulkanPlatform;
  return *instance;
}

}  // namespace headrace::vulkan

#include "vulkan/gpu.h"

#include <map>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace::vulkan {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<int, Gpu*> gpus;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void* as_pointer(gpu::Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

Gpu& Gpu::at(int index) {
  const DriverScope scope;
  const PhysicalDevice& physical = usable_device(index);
  const std::scoped_lock lock(registry().mutex);
  if (!registry().gpus.contains(index)) {
    registry().gpus.emplace(index, new Gpu(index, physical));
    before_drivers_exit(finish_all);
    close_gate_before_newest_statics();
  }
  return *registry().gpus.at(index);
}

// A software device runs kernels on threads of this process, with code that is about to go.
void Gpu::finish_all() {
  const std::scoped_lock lock(registry().mutex);
  for (const auto& [index, gpu] : registry().gpus) {
    try {
      gpu->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device runs nothing.
    }
  }
}

Gpu::Gpu(int index, const PhysicalDevice& physical)
    : index_(index),
      logical_(physical),
      queue_(logical_, 0),
      device_memory_(logical_, Allocator::Place::device),
      host_memory_(logical_, Allocator::Place::host) {
  if (logical_.queue_count() > 1) second_queue_.emplace(logical_, 1);
}

std::shared_ptr<void> Gpu::allocate_private(size_t bytes) const {
  const std::shared_ptr<const Allocation> allocation = device_memory_.allocate(bytes);
  return {allocation, as_pointer(allocation->address)};
}

std::shared_ptr<void> Gpu::allocate_public(size_t bytes) const {
  std::shared_ptr<void> memory = allocate_private(bytes);
  return {memory.get(), [this, memory](void*) mutable {
            clean_up([this] { synchronize(); });
            memory.reset();
          }};
}

void Gpu::upload(void* target, const Tensor& source) const {
  if (source.byte_count() == 0) return;
  copy_with(for_weights_, loading_queue(), [&](CommandStream& stream) {
    stream.upload(region_at(gpu::address_of(target)), gpu::HostBundle(source));
  });
}

void Gpu::download(const Tensor& target, const void* source) const {
  if (target.byte_count() == 0) return;
  copy_with(for_weights_, loading_queue(), [&](CommandStream& stream) {
    stream.download(gpu::HostBundle(target), region_at(gpu::address_of(source)));
  });
}

void Gpu::copy(const Tensor& source, const Tensor& target) const {
  copy_with(for_tensors_, queue_, [&](CommandStream& stream) {
    if (source.device() == Device::cpu()) {
      stream.upload(region_of(target), gpu::HostBundle(source));
    } else if (target.device() == Device::cpu()) {
      stream.download(gpu::HostBundle(target), region_of(source));
    } else {
      stream.copy(region_of(target), region_of(source), source.byte_count());
    }
  });
}

void Gpu::copy_with(Copier& copier, DeviceQueue& queue,
                    const std::function<void(CommandStream&)>& add_copy) const {
  const DriverScope scope;
  const std::scoped_lock lock(copier.mutex);
  try {
    if (!copier.stream) copier.stream.emplace(logical_, queue, host_memory_);
    add_copy(*copier.stream);
    copier.stream->finish();
  } catch (...) {
    copier.stream.reset();  // With the half of a copy that it may hold.
    throw;
  }
}

Region Gpu::region_of(const Tensor& tensor) const {
  const gpu::Address address = gpu::address_of(tensor.data());
  const std::optional<Region> region = device_memory_.find(address, tensor.byte_count());
  if (region && tensor.device() == device()) return *region;
  fail(
      ErrorKind::invalid_argument,
      "a {} {} tensor is said to be on {}, but the {} bytes at {:#x} are not memory of that device",
      tensor.dtype(), tensor.shape(), device(), tensor.byte_count(), address);
}

Region Gpu::region_at(gpu::Address address) const {
  return device_memory_.find(address, 1).value();
}

void Gpu::synchronize() const {
  const DriverScope scope;
  queue_.wait(queue_.latest());
}

}  // namespace headrace::vulkan

// The part of backend.h that belongs to no model.
#include <cstring>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/backend.h"
#include "cuda/memory/heap.h"
#include "cuda/memory/pinned.h"
#include "cuda/memory/staging.h"

namespace headrace::cuda {
namespace {

Heap& heap_of(const Gpu& gpu) {
  struct Heaps {
    std::mutex mutex;
    std::map<const Gpu*, std::shared_ptr<Heap>> by_gpu;
  };
  static Heaps& heaps = *new Heaps;
  const std::scoped_lock lock(heaps.mutex);
  std::shared_ptr<Heap>& heap = heaps.by_gpu[&gpu];
  if (!heap) heap = std::make_shared<Heap>(gpu, Heap::Limits{.idle = size_t{64} << 20});
  return *heap;
}

}  // namespace

Tensor allocate(int device, DType dtype, std::vector<int64_t> shape) {
  const Gpu& gpu = Gpu::at(device);
  const Heap::Loan loan = heap_of(gpu).lend(count_elements(shape) * size_of(dtype), {});
  return {dtype, std::move(shape), loan.memory.get(), gpu.device(), loan.lease};
}

Tensor allocate_pinned(int device, DType dtype, std::vector<int64_t> shape) {
  const auto memory = allocate_pinned(Gpu::at(device), count_elements(shape) * size_of(dtype));
  return {dtype, std::move(shape), memory.get(), Device::cpu(), memory};
}

Tensor open_shared_memory(int device, std::span<const std::byte> handle, size_t bytes) {
  CUipcMemHandle opaque{};
  if (handle.size() != sizeof opaque) {
    fail(ErrorKind::invalid_argument, "a CUDA memory handle has {} bytes, not {}", sizeof opaque,
         handle.size());
  }
  std::memcpy(&opaque, handle.data(), sizeof opaque);
  const Gpu& gpu = Gpu::at(device);
  const Gpu::Scope scope(gpu);
  const Driver& api = driver();
  CUdeviceptr address = 0, base = 0;
  check(api.cuIpcOpenMemHandle(&address, opaque, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "open shared memory");
  const auto memory = gpu.own(as_address(address), [&api](void* opened) {
    api.cuIpcCloseMemHandle(device_pointer(opened));
  });
  size_t size = 0;
  check(api.cuMemGetAddressRange(&base, &size, address), "measure shared memory");
  if (bytes > base + size - address) {
    fail(ErrorKind::invalid_argument, "the shared GPU memory has {} bytes, not {}",
         base + size - address, bytes);
  }
  return {DType::u8, {static_cast<int64_t>(bytes)}, memory.get(), gpu.device(), memory};
}

void copy(const Tensor& source, const Tensor& target) {
  const Gpu& gpu = Gpu::at((target.device() == Device::cpu() ? source : target).device().index);
  const Gpu::Scope scope(gpu);
  for (const Tensor* tensor : {&source, &target})
    residence_of(tensor->device() == Device::cpu() ? gpu : Gpu::at(tensor->device().index),
                 *tensor);
  // This stream follows the legacy default one by itself, and is shared with no other thread.
  check(driver().cuMemcpyAsync(device_pointer(target.data()), device_pointer(source.data()),
                               source.byte_count(), CU_STREAM_PER_THREAD),
        "copy a tensor");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "copy a tensor");
}

}  // namespace headrace::cuda

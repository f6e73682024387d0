#include "cuda/memory/tensors.h"

#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/memory/pinned.h"
#include "cuda/memory/staging.h"

namespace headrace::cuda {

Tensor allocate_pinned_tensor(const Gpu& gpu, DType dtype, std::vector<int64_t> shape) {
  const auto memory = allocate_pinned(gpu, count_elements(shape) * size_of(dtype));
  return {dtype, std::move(shape), memory.get(), Device::cpu(), memory};
}

Tensor open_shared_tensor(int device, std::span<const std::byte> handle, size_t bytes) {
  CUipcMemHandle opaque{};
  if (handle.size() != sizeof opaque) {
    fail(ErrorKind::invalid_argument, "a CUDA memory handle has {} bytes, not {}", sizeof opaque,
         handle.size());
  }
  std::memcpy(&opaque, handle.data(), sizeof opaque);
  const Gpu& gpu = Gpu::at(device);
  const Gpu::Scope scope(gpu);
  const Driver& api = driver();
  CUdeviceptr address = 0;
  check(api.cuIpcOpenMemHandle(&address, opaque, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "open shared memory");
  const auto memory = gpu.own(as_address(address), [&api](void* opened) {
    api.cuIpcCloseMemHandle(device_pointer(opened));
  });
  CUdeviceptr base = 0;
  size_t size = 0;
  check(api.cuMemGetAddressRange(&base, &size, address), "measure shared memory");
  const size_t available = base + size - address;
  if (bytes > available) {
    fail(ErrorKind::invalid_argument, "the shared GPU memory has {} bytes, not {}", available,
         bytes);
  }
  return {DType::u8, {static_cast<int64_t>(bytes)}, memory.get(), gpu.device(), memory};
}

void copy_tensor(const Tensor& source, const Tensor& target) {
  const Tensor& on_gpu = target.device() == Device::cpu() ? source : target;
  const Gpu& gpu = Gpu::at(on_gpu.device().index);
  const Gpu::Scope scope(gpu);
  for (const Tensor* tensor : {&source, &target}) {
    const Device claimed = tensor->device();
    residence_of(claimed == Device::cpu() ? gpu : Gpu::at(claimed.index), *tensor);  // May throw.
  }
  // This stream follows the legacy default one by itself, and is shared with no other thread.
  check(driver().cuMemcpyAsync(device_pointer(target.data()), device_pointer(source.data()),
                               source.byte_count(), CU_STREAM_PER_THREAD),
        "copy a tensor");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "copy a tensor");
}

}  // namespace headrace::cuda

#include "cuda/gpu.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.h"

namespace headrace::cuda {
namespace {

CUdevice device_at(int index) {
  if (index < 0 || index >= driver().device_count) {
    fail(ErrorKind::device, "there is no GPU {}: the driver finds {}", index,
         driver().device_count);
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "find a device");
  return device;
}

Architecture architecture_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "read a property");
    return value;
  };
  return {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

CUmemoryPool make_pool(int index, cuuint64_t kept_bytes) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, index};
  CUmemoryPool pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "create a memory pool");
  check(driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
        "configure a memory pool");
  return pool;
}

}  // namespace

Gpu& Gpu::at(int index) {
  struct Registry {
    std::mutex mutex;
    std::map<int, Gpu*> gpus;
  };
  static auto* const registry = new Registry;
  device_at(index);
  const std::scoped_lock lock(registry->mutex);
  Gpu*& gpu = registry->gpus[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

SystemInfo::Gpu Gpu::describe(int index) {
  const CUdevice device = device_at(index);
  std::array<char, 256> name{};
  size_t memory = 0;
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "read a name");
  check(driver().cuDeviceTotalMem(&memory, device), "read the size of memory");
  return {name.data(), architecture_of(device).compute_capability, memory};
}

Gpu::Gpu(int index) : index_(index), architecture_(architecture_of(device_at(index))) {
  constexpr cuuint64_t kKeptForCalls = cuuint64_t{256} << 20;
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_at(index)), "create a context");
  const Scope scope(*this);
  model_pool_ = make_pool(index, 0);
  call_pool_ = make_pool(index, kKeptForCalls);
  allocation_stream_ = make_stream();
  copy_stream_ = make_stream();
}

Gpu::Scope::Scope(const Gpu& gpu) : api_(driver()) {
  check(api_.cuCtxPushCurrent(gpu.context_), "enter the context");
  api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext left = nullptr;
  api_.cuCtxPopCurrent(&left);
}

// From pools, because cuMemFree would wait for every stream of the process.
std::shared_ptr<void> Gpu::allocate(size_t bytes, Lifetime lifetime) const {
  const Scope scope(*this);
  CUstream stream = allocation_stream_.get();
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAllocFromPoolAsync(
      &address, std::max<size_t>(bytes, 1), lifetime == Lifetime::model ? model_pool_ : call_pool_,
      stream);
  if (result != CUDA_SUCCESS) check(result, text("allocate {} bytes", bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  auto memory = own(reinterpret_cast<void*>(address), [stream, lifetime](void* freed) {
    driver().cuMemFreeAsync(device_pointer(freed), stream);
    if (lifetime == Lifetime::model)
      driver().cuStreamSynchronize(stream);  // Pools shrink only then.
  });
  check(driver().cuStreamSynchronize(stream), "allocate memory");
  return memory;
}

void Gpu::copy(void* target, const void* source, size_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  check(driver().cuMemcpyAsync(device_pointer(target), device_pointer(source), bytes,
                               copy_stream_.get()),
        "copy a tensor");
  check(driver().cuStreamSynchronize(copy_stream_.get()), "copy a tensor");
}

std::shared_ptr<void> Gpu::allocate_mailbox() {
  constexpr size_t kPageBytes = 4096;
  const Scope scope(*this);
  const std::scoped_lock lock(mutex_);
  if (free_mailboxes_.empty()) {
    void* page = nullptr;
    check(driver().cuMemHostAlloc(&page, kPageBytes, CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
    for (size_t at = 0; at < kPageBytes; at += kMailboxBytes)
      free_mailboxes_.push_back(static_cast<char*>(page) + at);
  }
  void* mailbox = free_mailboxes_.back();
  free_mailboxes_.pop_back();
  return own(mailbox, [this](void* freed) {
    const std::scoped_lock returning(mutex_);
    free_mailboxes_.push_back(freed);
  });
}

Owned<CUstream> Gpu::make_stream() const {
  const Scope scope(*this);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return own(stream, driver().cuStreamDestroy);
}

}  // namespace headrace::cuda

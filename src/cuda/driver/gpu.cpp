#include "cuda/driver/gpu.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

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

int attribute_of(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "read a property");
  return value;
}

gpu::Architecture architecture_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(device, which); };
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return {
      .compute_capability = 10 * major + minor,
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

// It keeps nothing that is freed. Null on a GPU that has no pools, as many vGPUs do not.
CUmemoryPool make_pool(int index) {
  if (attribute_of(device_at(index), CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0)
    return nullptr;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, index};
  CUmemoryPool pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "create a memory pool");
  return pool;
}

void check_allocation(CUresult result, size_t bytes) {
  if (result != CUDA_SUCCESS) check(result, text("allocate {} bytes", bytes));
}

}  // namespace

Gpu& Gpu::at(int index) {
  struct Registry {
    std::mutex mutex;
    std::map<int, Gpu*> gpus;
  };
  static auto* const registry = new Registry;
  const ExitGate::Pass pass(driver_gate());
  device_at(index);
  const std::scoped_lock lock(registry->mutex);
  Gpu*& gpu = registry->gpus[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

SystemInfo::Gpu Gpu::describe(int index) {
  const ExitGate::Pass pass(driver_gate());
  const CUdevice device = device_at(index);
  std::array<char, 256> name{};
  size_t memory = 0;
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "read a name");
  check(driver().cuDeviceTotalMem(&memory, device), "read the size of memory");
  return {name.data(), architecture_of(device).compute_capability, memory};
}

Gpu::Gpu(int index) : index_(index), architecture_(architecture_of(device_at(index))) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_at(index)), "create a context");
  const Scope scope(*this);
  pool_ = make_pool(index);
  allocation_stream_ = make_stream();
  copy_stream_ = make_stream();
}

Gpu::Scope::Scope(const Gpu& gpu) : pass_(driver_gate()), api_(driver()) {
  check(api_.cuCtxPushCurrent(gpu.context_), "enter the context");
  api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  api_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext left = nullptr;
  api_.cuCtxPopCurrent(&left);
}

std::shared_ptr<void> Gpu::allocate_private(size_t bytes) const {
  if (pool_ == nullptr) return allocate_public(bytes);
  const Scope scope(*this);
  CUstream stream = allocation_stream_.get();
  CUdeviceptr address = 0;
  check_allocation(
      driver().cuMemAllocFromPoolAsync(&address, std::max<size_t>(bytes, 1), pool_, stream), bytes);
  auto memory = own(as_address(address), [stream](void* freed) {
    driver().cuMemFreeAsync(device_pointer(freed), stream);
    driver().cuStreamSynchronize(stream);  // Pools shrink only then.
  });
  check(driver().cuStreamSynchronize(stream), "allocate memory");
  return memory;
}

std::shared_ptr<void> Gpu::allocate_public(size_t bytes) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  check_allocation(driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1)), bytes);
  return own(as_address(address), [](void* freed) { driver().cuMemFree(device_pointer(freed)); });
}

void Gpu::copy(void* target, const void* source, size_t bytes) const {
  if (bytes == 0) return;
  const Scope scope(*this);
  check(driver().cuMemcpyAsync(device_pointer(target), device_pointer(source), bytes,
                               copy_stream_.get()),
        "copy a tensor");
  check(driver().cuStreamSynchronize(copy_stream_.get()), "copy a tensor");
}

void Gpu::check_health() const {
  const Scope scope(*this);
  check(driver().cuStreamSynchronize(allocation_stream_.get()), "run anything");
}

Owned<CUevent> Gpu::make_event() const {
  const Scope scope(*this);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return own(event, driver().cuEventDestroy);
}

Owned<CUstream> Gpu::make_stream() const {
  const Scope scope(*this);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return own(stream, driver().cuStreamDestroy);
}

}  // namespace headrace::cuda

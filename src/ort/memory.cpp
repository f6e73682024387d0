// Descriptions of memory, and allocators.
#include <algorithm>
#include <cstdlib>
#include <unordered_map>

#include "api.h"
#include "base/os/memory.h"

using headrace::Device;

OrtMemoryInfo OrtMemoryInfo::of(Device device) {
  if (device == Device::cpu()) return {};
  return {device.kind == Device::Kind::cuda ? "Cuda" : "Vulkan", 1, device.index};
}

bool OrtMemoryInfo::is_pinned() const {
  return name == "CudaPinned" || (name == "Cuda" && memory_type != headrace::ort::kDefaultMemory);
}

bool OrtMemoryInfo::is_on_host() const { return name == "Cpu" || is_pinned(); }

Device OrtMemoryInfo::device() const {
  if (is_on_host()) return Device::cpu();
  if (name == "Cuda") return Device::cuda(id);
  if (name == "Vulkan") return Device::vulkan(id);
  headrace::ort::refuse("there is no memory named '" + name +
                        "', only Cpu, Cuda, CudaPinned and Vulkan");
}

namespace headrace::ort {
namespace {

constexpr uint32_t kAllocatorVersion = 23, kNvidia = 0x10de;

struct OwnAllocator;
OwnAllocator& own(OrtAllocator* allocator);

struct OwnAllocator : OrtAllocator {
  OwnAllocator(OrtMemoryInfo place, std::optional<Stream> used_on)
      : OrtAllocator{{kAllocatorVersion, lend, take_back, describe, lend, count, lend_on_stream}},
        memory(std::move(place)),
        device(memory.device()),
        stream(used_on) {}

  Tensor bytes(size_t size) const {
    if (size > INT64_MAX) refuse("cannot allocate that many bytes", ErrorKind::out_of_memory);
    const std::vector shape{static_cast<int64_t>(size)};
    return memory.is_pinned() ? allocate_pinned(DType::u8, shape, memory.id)
                              : headrace::allocate(device, DType::u8, shape);
  }

  static void* lend(OrtAllocator* allocator, size_t size) noexcept try {
    OwnAllocator& self = own(allocator);
    const Tensor block = self.bytes(size);
    const std::scoped_lock lock(self.mutex);
    return self.lent.emplace(block.data(), block).first->first;
  } catch (const std::exception&) {
    return nullptr;
  }

  static void take_back(OrtAllocator* allocator, void* address) noexcept try {
    OwnAllocator& self = own(allocator);
    std::unique_lock lock(self.mutex);
    const auto block = self.lent.extract(address);
    lock.unlock();
    if (block && self.stream) synchronize(Device::cuda(self.memory.id), self.stream);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call will tell.
  }

  static const OrtMemoryInfo* describe(const OrtAllocator* allocator) {
    return &static_cast<const OwnAllocator*>(allocator)->memory;
  }
  static OrtStatus* count(const OrtAllocator* /*allocator*/, OrtKeyValuePairs** out) {
    api::CreateKeyValuePairs(out);
    return nullptr;
  }
  static void* lend_on_stream(OrtAllocator* allocator, size_t size, OrtSyncStream* /*stream*/) {
    return lend(allocator, size);
  }

  const OrtMemoryInfo memory;
  const Device device;
  const std::optional<Stream> stream;
  std::mutex mutex;
  std::unordered_map<void*, Tensor> lent;
};

OwnAllocator& own(OrtAllocator* allocator) { return *static_cast<OwnAllocator*>(allocator); }

bool is_own(const OrtAllocator& allocator) { return allocator.allocate == OwnAllocator::lend; }

// Straight from the heap, because on Linux programs pass what this gives them to `free`.
OrtAllocator& default_allocator() {
  constexpr size_t kAlignment = 64;
  constexpr auto allocate = [](OrtAllocator*, size_t size) -> void* {
    return os::allocate_aligned(std::max<size_t>(size, 1), kAlignment);
  };
  static OrtAllocator allocator{{kAllocatorVersion, allocate,
                                 [](OrtAllocator*, void* address) { os::free_aligned(address); },
                                 [](const OrtAllocator*) {
                                   static const OrtMemoryInfo* const host = new OrtMemoryInfo;
                                   return host;
                                 },
                                 allocate, OwnAllocator::count, nullptr}};
  return allocator;
}

}  // namespace

OrtAllocator* make_allocator(const OrtMemoryInfo& memory, std::optional<Stream> stream) {
  return new OwnAllocator(memory, stream);
}

void* allocate_with(OrtAllocator& allocator, size_t bytes) {
  void* memory = allocator.allocate(&allocator, bytes);
  if (memory == nullptr && bytes > 0)
    refuse("the allocator has no " + std::to_string(bytes) + " bytes", ErrorKind::out_of_memory);
  return memory;
}

char* copy_with(OrtAllocator& allocator, std::string_view text) {
  auto* copy = static_cast<char*>(allocate_with(allocator, text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

Tensor allocate_bytes(OrtAllocator& allocator, size_t count) {
  if (is_own(allocator)) return own(&allocator).bytes(count);
  const std::shared_ptr<void> memory(allocate_with(allocator, count), [&allocator](void* address) {
    if (address != nullptr) allocator.free(&allocator, address);
  });
  const Device device =
      required(allocator.info(&allocator), "the allocator's memory info").device();
  return {DType::u8, {static_cast<int64_t>(count)}, memory.get(), device, memory};
}

// Any memory may be described, and is refused only when used: Node's binding describes WebGPU's for
// every run.
void api::CreateMemoryInfo(Text name, int allocator_type, int id, int memory_type,
                           OrtMemoryInfo*& out) {
  out = new OrtMemoryInfo{name.chars, allocator_type, id, memory_type};
}

void api::CreateCpuMemoryInfo(int allocator_type, int memory_type, OrtMemoryInfo*& out) {
  CreateMemoryInfo({"Cpu"}, allocator_type, 0, memory_type, out);
}

void api::CreateMemoryInfo_V2(Text /*name*/, int device_type, uint32_t /*vendor*/, int32_t id,
                              int memory_type, size_t /*alignment*/, int allocator_type,
                              OrtMemoryInfo*& out) {
  if (device_type != 0 && device_type != 1) refuse("memory must be of the CPU or of a GPU");
  const char* name = memory_type == kHostAccessible ? "CudaPinned" : "Cuda";
  CreateMemoryInfo({device_type == 0 ? "Cpu" : name}, allocator_type, id, kDefaultMemory, out);
}

void api::CompareMemoryInfo(const OrtMemoryInfo& a, const OrtMemoryInfo& b, int& out) {
  out = a == b ? 0 : -1;
}
void api::MemoryInfoGetName(const OrtMemoryInfo& memory, const char*& out) {
  out = memory.name.c_str();
}
void api::MemoryInfoGetId(const OrtMemoryInfo& memory, int& out) { out = memory.id; }
void api::MemoryInfoGetMemType(const OrtMemoryInfo& memory, int& out) { out = memory.memory_type; }
void api::MemoryInfoGetType(const OrtMemoryInfo& memory, int& out) { out = memory.allocator_type; }
void api::MemoryInfoGetDeviceType(const OrtMemoryInfo* memory, int* out) {
  *out = memory->is_on_host() ? 0 : 1;
}
int api::MemoryInfoGetDeviceMemType(const OrtMemoryInfo* memory) {
  return memory->is_pinned() ? kHostAccessible : 0;
}
uint32_t api::MemoryInfoGetVendorId(const OrtMemoryInfo* memory) {
  return memory->name.starts_with("Cuda") ? kNvidia : 0;
}

void api::GetAllocatorWithDefaultOptions(OrtAllocator*& out) { out = &default_allocator(); }

void api::CreateAllocator(const OrtSession& session, const OrtMemoryInfo& memory,
                          OrtAllocator*& out) {
  if (memory.name != "Cpu" && session.session.device() == Device::cpu())
    refuse("a session on the CPU has no allocator of " + memory.name + " memory");
  out = make_allocator(memory);
}

void api::ReleaseAllocator(OrtAllocator* allocator) {
  if (allocator == nullptr || !is_own(*allocator)) return;
  // What is still lent stays valid, as it does in ONNX Runtime while its session lives.
  if (own(allocator).lent.empty()) delete &own(allocator);
}

void api::AllocatorAlloc(OrtAllocator& allocator, size_t size, void*& out) {
  out = allocate_with(allocator, size);
}
void api::AllocatorFree(OrtAllocator& allocator, void* address) {
  allocator.free(&allocator, address);
}
void api::AllocatorGetInfo(const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
  out = allocator.info(&allocator);
}

void api::CreateArenaCfg(size_t /*limit*/, int /*strategy*/, int /*first_chunk*/,
                         int /*dead_bytes*/, OrtArenaCfg*& out) {
  out = new OrtArenaCfg;
}
void api::CreateArenaCfgV2(const char* const* /*keys*/, const size_t* /*values*/, size_t /*count*/,
                           OrtArenaCfg*& out) {
  out = new OrtArenaCfg;
}
void api::CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer*& out) {
  out = new OrtPrepackedWeightsContainer;
}

}  // namespace headrace::ort

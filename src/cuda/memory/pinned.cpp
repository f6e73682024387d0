#include "cuda/memory/pinned.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "base/text.h"

namespace headrace::cuda {
namespace {

constexpr size_t kSmallestBlockBytes = 256;
constexpr size_t kSlabBytes = size_t{256} << 10;  // Smaller blocks are cut from slabs, which stay.
constexpr size_t kMostIdleBytes = size_t{256} << 20;

std::byte* pin(const Gpu& gpu, size_t bytes) {
  const Gpu::Scope scope(gpu);
  void* memory = nullptr;
  const CUresult result =
      driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  if (result != CUDA_SUCCESS) check(result, text("pin {} bytes of host memory for use", bytes));
  return static_cast<std::byte*>(memory);
}

class PinnedPool {
 public:
  void* take(const Gpu& gpu, size_t bytes) {
    if (const std::scoped_lock lock(mutex_); !idle_[bytes].empty()) {
      void* block = idle_[bytes].back();
      idle_[bytes].pop_back();
      idle_bytes_ -= bytes;
      return block;
    }
    std::byte* slab = pin(gpu, std::max(bytes, kSlabBytes));
    for (size_t offset = bytes; offset < kSlabBytes; offset += bytes) keep(slab + offset, bytes);
    return slab;
  }

  bool keep(void* block, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (bytes >= kSlabBytes && idle_bytes_ + bytes > kMostIdleBytes) return false;
    idle_[bytes].push_back(block);
    idle_bytes_ += bytes;
    return true;
  }

 private:
  std::mutex mutex_;
  std::map<size_t, std::vector<void*>> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_pinned(const Gpu& gpu, size_t bytes) {
  static PinnedPool& pool = *new PinnedPool;
  const Driver& api = driver();
  if (bytes > kMostPooledBytes) return gpu.own<void>(pin(gpu, bytes), api.cuMemFreeHost);
  bytes = std::bit_ceil(std::max(bytes, kSmallestBlockBytes));
  return {pool.take(gpu, bytes), [&gpu, &api, bytes](void* block) {
            if (!pool.keep(block, bytes)) gpu.clean_up([&] { api.cuMemFreeHost(block); });
          }};
}

}  // namespace headrace::cuda

#include "gpu/tensors.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/memory.h"
#include "gpu/heap.h"

namespace headrace::gpu {
namespace {

constexpr size_t kMostIdleBytes = size_t{64} << 20;

Heap& heap_of(const Accelerator& gpu) {
  struct Heaps {
    std::mutex mutex;
    std::map<const Accelerator*, std::shared_ptr<Heap>> by_gpu;
  };
  static Heaps& heaps = *new Heaps;
  const std::scoped_lock lock(heaps.mutex);
  std::shared_ptr<Heap>& heap = heaps.by_gpu[&gpu];
  if (!heap) heap = std::make_shared<Heap>(gpu, Heap::Limits{.idle = kMostIdleBytes});
  return *heap;
}

}  // namespace

Tensor allocate_tensor(const Accelerator& gpu, DType dtype, std::vector<int64_t> shape) {
  const Heap::Loan loan = heap_of(gpu).lend(count_elements(shape) * size_of(dtype), {});
  return {dtype, std::move(shape), loan.memory.get(), gpu.device(), loan.lease};
}

}  // namespace headrace::gpu

#include "base/pages.h"

#include <sys/mman.h>

#include <utility>

#include "base/memory.h"

namespace headrace {

std::shared_ptr<void> allocate_pages(size_t bytes) {
  const size_t alignment = bytes >= kHugePage ? kHugePage : 1, mapped = bytes + alignment - 1;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // A process may have only so many mappings.
  if (mapping == MAP_FAILED) return allocate_host(bytes);
  void* memory = mapping;
  size_t room = mapped;
  std::align(alignment, bytes, memory, room);
  if (alignment == kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {memory, [mapping, mapped](void*) { munmap(mapping, mapped); }};
}

Tensor tensor_in_pages(DType dtype, std::vector<int64_t> shape) {
  constexpr size_t kLeastBytes = size_t{128} << 10;
  const size_t bytes = count_elements(shape) * size_of(dtype);
  if (bytes < kLeastBytes) return {dtype, std::move(shape)};
  const std::shared_ptr<void> memory = allocate_pages(bytes);
  return {dtype, std::move(shape), memory.get(), Device::cpu(), memory};
}

}  // namespace headrace

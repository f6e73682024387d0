#include "base/os/memory.h"

#include <malloc.h>
#include <windows.h>

#include <algorithm>

namespace headrace::os {
namespace {

MEMORY_BASIC_INFORMATION region_at(const void* address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(address, &region, sizeof region);
  return region;
}

/// Addresses can go back only a whole mapping at a time, and so when its last page has.
void release_if_empty(void* mapping) {
  const MEMORY_BASIC_INFORMATION first = region_at(mapping);
  const void* next = static_cast<std::byte*>(mapping) + first.RegionSize;
  if (first.State == MEM_RESERVE && region_at(next).AllocationBase != mapping)
    VirtualFree(mapping, 0, MEM_RELEASE);
}

}  // namespace

size_t page_size() { return 4096; }

void* allocate_aligned(size_t bytes, size_t alignment) {
  return _aligned_malloc(std::max<size_t>(bytes, 1), alignment);
}

void free_aligned(void* memory) { _aligned_free(memory); }

// The heap does that by itself.
void trim_heap() {}

// Large pages take a privilege that users do not have.
Pages map_pages(size_t bytes) { return map_sparse_pages(bytes); }

Pages map_sparse_pages(size_t bytes) {
  void* start = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return {static_cast<std::byte*>(start), start != nullptr ? bytes : 0};
}

void unmap_pages(Pages pages) {
  // Or two threads might both find a mapping empty, and the second release its successor.
  static SRWLOCK lock = SRWLOCK_INIT;
  AcquireSRWLockExclusive(&lock);
  while (!pages.empty()) {
    const MEMORY_BASIC_INFORMATION region = region_at(pages.data());
    const size_t bytes = std::min(pages.size(), region.RegionSize);
    VirtualFree(pages.data(), bytes, MEM_DECOMMIT);
    release_if_empty(region.AllocationBase);
    pages = pages.subspan(bytes);
  }
  ReleaseSRWLockExclusive(&lock);
}

void prefer_huge_pages(Pages /*pages*/) {}

}  // namespace headrace::os

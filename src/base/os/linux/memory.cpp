#include "base/os/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace headrace::os {

size_t page_size() { return getpagesize(); }

void* allocate_aligned(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void free_aligned(void* memory) { std::free(memory); }

void trim_heap() { malloc_trim(0); }

Pages map_pages(size_t bytes) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* start =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  const Pages mapped(static_cast<std::byte*>(start), bytes + slack);
  if (slack == 0) return mapped;
  const size_t skipped = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  const Pages aligned = mapped.subspan(skipped, bytes);
  unmap_pages(mapped.first(skipped));
  unmap_pages(mapped.subspan(skipped + bytes));
  prefer_huge_pages(aligned);
  return aligned;
}

Pages map_sparse_pages(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return {};
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return {static_cast<std::byte*>(start), bytes};
}

void unmap_pages(Pages pages) {
  if (pages.empty()) return;
  // A hole makes two mappings of one, and a process may have only so many.
  if (munmap(pages.data(), pages.size()) != 0) madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

void prefer_huge_pages(Pages pages) { madvise(pages.data(), pages.size(), MADV_HUGEPAGE); }

}  // namespace headrace::os

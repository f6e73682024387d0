#pragma once

#include <cstddef>
#include <span>

namespace headrace::os {

using Pages = std::span<std::byte>;

inline constexpr size_t kHugePage = size_t{2} << 20;

size_t page_size();

/// Memory from the heap, or null. `alignment` is a power of two, and at least a pointer's size.
void* allocate_aligned(size_t bytes, size_t alignment);
void free_aligned(void* memory);

/// Gives the heap's free pages back to the system.
void trim_heap();

/// Zeroed memory straight from the system, in huge pages as far as it fills them; empty if the
/// system refuses. `bytes` is a multiple of the page size.
Pages map_pages(size_t bytes);

/// The same for memory of which little will be touched, and so in small pages. Any size will do.
Pages map_sparse_pages(size_t bytes);

/// Gives back any run of whole pages from those two, even one that spans several mappings.
void unmap_pages(Pages pages);

/// Asks for huge pages under `pages`, which start at a multiple of `kHugePage`.
void prefer_huge_pages(Pages pages);

}  // namespace headrace::os

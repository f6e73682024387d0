#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"
#include "headrace/tensor.h"

namespace headrace {

int64_t count_elements(std::span<const int64_t> shape) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::invalid_argument, "shape [{}] has a negative size", join(shape));
  }
  // A size of 0 does not excuse the others, since strides are made of them.
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMostElements) {
      fail(ErrorKind::out_of_memory, "a tensor of shape [{}] is too large for any memory",
           join(shape));
    }
  }
  return std::ranges::find(shape, 0) != shape.end() ? 0 : count;
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto x = reinterpret_cast<uintptr_t>(a.data()), y = reinterpret_cast<uintptr_t>(b.data());
  return x < y + b.byte_count() && y < x + a.byte_count();
}

std::shared_ptr<void> allocate_host(size_t bytes) {
  constexpr size_t kCacheLine = 64, kHugePage = size_t{2} << 20;
  // Huge pages spare large blocks most of their page faults and TLB misses.
  const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max(bytes, kCacheLine)) != 0) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", bytes);
  }
  if (alignment == kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {memory, std::free};
}

}  // namespace headrace

#include "base/memory.h"

#include <algorithm>

#include "base/fail.h"
#include "base/os/memory.h"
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
    const bool overflows = __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count);
    if (overflows || count > kMostElements) {
      fail(ErrorKind::out_of_memory, "a tensor of shape [{}] is too large for any memory",
           join(shape));
    }
  }
  return std::ranges::find(shape, 0) != shape.end() ? 0 : count;
}

bool overlap(const Tensor& a, const Tensor& b) {
  // The host and CUDA share one space of addresses, but each Vulkan device has its own.
  const bool involves_vulkan =
      a.device().kind == Device::Kind::vulkan || b.device().kind == Device::Kind::vulkan;
  if (involves_vulkan && a.device() != b.device()) return false;
  const auto x = reinterpret_cast<uintptr_t>(a.data()), y = reinterpret_cast<uintptr_t>(b.data());
  return x < y + b.byte_count() && y < x + a.byte_count();
}

std::shared_ptr<void> allocate_host(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  // Huge pages spare large blocks most of their page faults and TLB misses.
  const size_t bytes_in_huge_pages = bytes / os::kHugePage * os::kHugePage;
  const size_t alignment = bytes_in_huge_pages > 0 ? os::kHugePage : kCacheLine;
  void* memory = os::allocate_aligned(std::max(bytes, kCacheLine), alignment);
  if (memory == nullptr) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes of host memory", bytes);
  }
  if (bytes_in_huge_pages > 0)
    os::prefer_huge_pages({static_cast<std::byte*>(memory), bytes_in_huge_pages});
  return {memory, os::free_aligned};
}

}  // namespace headrace

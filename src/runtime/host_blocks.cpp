#include "runtime/host_blocks.h"

#include <bit>
#include <utility>

#include "base/memory.h"

namespace headrace::runtime {
namespace {

constexpr size_t kSmallestKept = size_t{64} << 10;
constexpr size_t kMostIdleBytes = size_t{64} << 20;

}  // namespace

Tensor HostBlocks::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t needed = count_elements(shape) * size_of(dtype);
  if (needed < kSmallestKept || needed > kMostIdleBytes) return {dtype, std::move(shape)};
  // Eight sizes to each doubling, so that a growing output finds the last call's block.
  const size_t bytes = round_up(needed, std::bit_floor(needed) / 8);
  HostBlock block = take(bytes);
  void* data = block.get();
  // An output may outlive its session, and is then simply freed.
  const HostBlock lease(data,
                        [bytes, block = std::move(block), home = weak_from_this()](void*) mutable {
                          if (const auto blocks = home.lock())
                            blocks->keep(bytes, std::move(block));
                        });
  return {dtype, std::move(shape), data, Device::cpu(), lease};
}

void HostBlocks::release_idle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

HostBlocks::HostBlock HostBlocks::take(size_t bytes) {
  if (const std::scoped_lock lock(mutex_); auto idle = idle_.extract(bytes)) {
    idle_bytes_ -= bytes;
    return std::move(idle.mapped());
  }
  return allocate_host(bytes);
}

void HostBlocks::keep(size_t bytes, HostBlock block) {
  const std::scoped_lock lock(mutex_);
  while (idle_bytes_ + bytes > kMostIdleBytes) idle_bytes_ -= idle_.extract(idle_.begin()).key();
  idle_.emplace(bytes, std::move(block));
  idle_bytes_ += bytes;
}

}  // namespace headrace::runtime

#include "gpu/host_bundle.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "plan/plan.h"

namespace headrace::gpu {
namespace {

/// One core copies memory at a fraction of the bus's speed. Never destroyed, as calls may outlive
/// `main`.
ThreadPool& copying_threads() {
  constexpr int kEnoughForTheBus = 6;
  static ThreadPool& pool = *new ThreadPool(std::min(available_cores(), kEnoughForTheBus));
  return pool;
}

}  // namespace

size_t HostBundle::add(const Tensor& tensor) {
  items_.push_back({tensor, padded_bytes_});
  padded_bytes_ += round_up(tensor.byte_count(), plan::kArenaAlignment);
  return items_.back().offset;
}

// Calls `copy` with a piece of a tensor, and its distance from `begin`.
template <class Copy>
void HostBundle::for_each_piece(size_t begin, size_t end, const Copy& copy) const {
  const auto copy_between = [&](size_t from, size_t to) {
    auto item = std::ranges::upper_bound(items_, from, {}, &Item::offset) - 1;
    for (; item != items_.end() && item->offset < to; ++item) {
      const size_t first = std::max(from, item->offset);
      const size_t last = std::min(to, item->offset + item->tensor.byte_count());
      if (first >= last) continue;
      std::byte* own = static_cast<std::byte*>(item->tensor.data()) + (first - item->offset);
      copy(std::span(own, last - first), first - begin);
    }
  };
  if (!is_large()) return copy_between(begin, end);
  constexpr size_t kTaskBytes = size_t{128} << 10;
  const auto tasks = static_cast<int64_t>(ceil_div(end - begin, kTaskBytes));
  copying_threads().for_each(tasks, [&](int64_t task, int /*thread*/) {
    const size_t from = begin + task * kTaskBytes;
    copy_between(from, std::min(from + kTaskBytes, end));
  });
}

void HostBundle::pack(size_t begin, std::span<std::byte> slice) const {
  for_each_piece(begin, begin + slice.size(), [&](std::span<std::byte> piece, size_t at) {
    std::memcpy(&slice[at], piece.data(), piece.size());
  });
}

void HostBundle::unpack(size_t begin, std::span<const std::byte> slice) const {
  for_each_piece(begin, begin + slice.size(), [&](std::span<std::byte> piece, size_t at) {
    std::memcpy(piece.data(), &slice[at], piece.size());
  });
}

}  // namespace headrace::gpu

#include "gpu/arena.h"

#include <algorithm>

namespace headrace::gpu {
namespace {

constexpr int kRunsBeforeShrinking = 100;
// A sixteenth extra, so that a growing KV cache does not move the arena on every call.
constexpr size_t kHeadroomDivisor = 16;

}  // namespace

Address Arena::reserve(size_t bytes, Heap& heap) {
  const bool is_sparse = bytes < bytes_ / 2;
  sparse_runs_ = is_sparse ? sparse_runs_ + 1 : 0;
  most_sparse_bytes_ = is_sparse ? std::max(most_sparse_bytes_, bytes) : 0;
  if (bytes > bytes_ || sparse_runs_ == kRunsBeforeShrinking) {
    const size_t exact = std::max(bytes, most_sparse_bytes_);
    release();  // First, so that the two are never held together.
    if (exact == 0) return 0;
    const size_t roomy = exact + exact / kHeadroomDivisor;
    const size_t granted = heap.has_room_for(roomy) ? roomy : exact;
    memory_ = heap.allocate(granted, use_);
    bytes_ = granted;
  }
  return address_of(memory_.get());
}

}  // namespace headrace::gpu

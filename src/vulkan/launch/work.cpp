#include "vulkan/launch/work.h"

namespace headrace::vulkan {

gpu::SharedMemory Work::allocate_status(size_t bytes) const {
  const std::shared_ptr<const Allocation> allocation = gpu_.host_memory().allocate(bytes);
  return {{allocation, allocation->host}, allocation->address};
}

void Work::await_end() const {
  const DriverScope scope;
  gpu_.queue().wait(end_);
}

bool Work::has_ended() const {
  const DriverScope scope;
  return gpu_.queue().has_done(end_);
}

void Work::wait() {
  await_end();
  release_memory();
  raise_bad_index();
}

void Work::drain() noexcept {
  clean_up([this] { await_end(); });
  release_memory();
}

// A CUDA stream can be made to follow the queue only by the host's waiting.
void Work::order_before(Stream /*stream*/) { await_end(); }

}  // namespace headrace::vulkan

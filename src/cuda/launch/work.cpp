#include "cuda/launch/work.h"

#include "cuda/memory/pinned.h"

namespace headrace::cuda {

gpu::SharedMemory Work::allocate_status(size_t bytes) const {
  const std::shared_ptr<void> memory = allocate_pinned(gpu_, bytes);
  return {memory, device_pointer(memory.get())};
}

void Work::seal(const StreamInfo& stream) {
  capture_id_ = stream.capture_id;
  Owned<CUevent>& end = stream.captured_graph != nullptr ? captured_end_ : end_;
  end = gpu_.make_event();
  check(driver().cuEventRecord(end.get(), stream.handle), "mark the end of a run");
}

bool Work::has_ended() const {
  const Gpu::Scope scope(gpu_);
  return end_ && driver().cuEventQuery(end_.get()) != CUDA_ERROR_NOT_READY;
}

void Work::wait() {
  {
    const Gpu::Scope scope(gpu_);
    if (end_) check(driver().cuEventSynchronize(end_.get()), "run the model");
  }
  if (end_) release_memory();
  raise_bad_index();
}

void Work::drain() noexcept {
  gpu_.clean_up([this] { driver().cuEventSynchronize(end_.get()); });
  release_memory();
}

void Work::order_before(Stream stream) {
  const Gpu::Scope scope(gpu_);
  const StreamInfo later = inspect_stream(gpu_, stream);
  if (later.capture_id == capture_id_) {
    check(driver().cuStreamWaitEvent(stream, (end_ ? end_ : captured_end_).get(), 0),
          "order two streams");
  } else if (end_) {  // A graph cannot wait for what lies outside it.
    check(driver().cuEventSynchronize(end_.get()), "run the model");
  }
}

}  // namespace headrace::cuda

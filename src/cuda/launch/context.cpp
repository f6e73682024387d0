#include "cuda/launch/context.h"

#include <algorithm>
#include <utility>

namespace headrace::cuda {
namespace {

constexpr size_t kMostReplays = 128;
// Past this many with work pending on other streams, a call goes behind the oldest.
constexpr size_t kMostBusyContexts = 8;
constexpr int kRunsBeforeShrinking = 100;

}  // namespace

CUdeviceptr Arena::reserve(size_t bytes, Heap& heap) {
  const bool is_sparse = bytes < bytes_ / 2;
  sparse_runs_ = is_sparse ? sparse_runs_ + 1 : 0;
  most_of_those_ = is_sparse ? std::max(most_of_those_, bytes) : 0;
  if (bytes > bytes_ || sparse_runs_ == kRunsBeforeShrinking) {
    const size_t exact = std::max(bytes, most_of_those_);
    release();  // First, so that the two are never held together.
    if (exact == 0) return 0;
    // A little extra, so that a growing cache does not move the arena on every call.
    const size_t roomy = exact + exact / 16;
    const size_t granted = heap.has_room_for(roomy) ? roomy : exact;
    memory_ = heap.allocate(granted, use_);
    bytes_ = granted;
  }
  return device_pointer(memory_.get());
}

Context::Context(const Gpu& gpu)
    : own_stream(gpu.make_stream()), event(gpu.make_event()), replays(kMostReplays) {
  const Gpu::Scope scope(gpu);
  own_stream_info = inspect_stream(gpu, own_stream.get());
  own_stream_info.follows_default = true;
}

ContextPool::~ContextPool() {
  for (const auto& context : idle_) {
    for (const auto& work : context->pending) work->drain();
  }
}

std::shared_ptr<Context> ContextPool::borrow(const std::optional<StreamInfo>& stream) {
  if (Contexts taken = take_finished_or(stream, 1); !taken.empty()) return std::move(taken.front());
  std::unique_lock lock(mutex_);
  const auto is_busy = [](const auto& context) { return !context->pending.empty(); };
  if (std::cmp_less(std::ranges::count_if(idle_, is_busy), kMostBusyContexts)) {
    lock.unlock();
    return std::make_shared<Context>(gpu_);
  }
  const auto oldest = std::ranges::find_if(idle_, is_busy);
  (*oldest)->pending.back()->order_before(stream ? stream->handle : (*oldest)->own_stream.get());
  std::shared_ptr<Context> context = std::move(*oldest);
  idle_.erase(oldest);
  return context;
}

void ContextPool::give_back(std::shared_ptr<Context> context) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

std::shared_ptr<Context> ContextPool::give_away(const StreamInfo& stream) {
  if (const std::scoped_lock lock(mutex_);
      stream.capture_id == last_capture_.capture_id && stream.handle == last_capture_.handle) {
    if (auto shared = last_given_.lock()) return shared;
  }
  Contexts taken = take_finished_or(std::nullopt, 1);
  auto context = taken.empty() ? std::make_shared<Context>(gpu_) : std::move(taken.front());
  const std::scoped_lock lock(mutex_);
  last_capture_ = stream;
  last_given_ = context;
  return context;
}

void ContextPool::drop_idle() { take_finished_or(std::nullopt, SIZE_MAX); }

// Takes up to `most` contexts whose work has finished or is on `stream`, the latest used first.
ContextPool::Contexts ContextPool::take_finished_or(const std::optional<StreamInfo>& stream,
                                                    size_t most) {
  std::vector<std::shared_ptr<Work>> finished;
  Contexts taken;
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = idle_.size(); i-- > 0;) {
      auto& pending = idle_[i]->pending;
      for (; !pending.empty() && pending.front()->has_ended(); pending.pop_front())
        finished.push_back(std::move(pending.front()));
      if (taken.size() < most &&
          (pending.empty() || (stream && stream->id == idle_[i]->last_stream))) {
        taken.push_back(std::move(idle_[i]));
        idle_.erase(idle_.begin() + static_cast<std::ptrdiff_t>(i));
      }
    }
  }
  // With the lock released, since this runs the deleters of the caller's tensors.
  for (const auto& work : finished) work->release_memory();
  return taken;
}

}  // namespace headrace::cuda

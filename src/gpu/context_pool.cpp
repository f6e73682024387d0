#include "gpu/context_pool.h"

#include <algorithm>
#include <utility>

namespace headrace::gpu {
namespace {

// Past this many with work pending on other streams, a call goes behind the oldest.
constexpr size_t kMostBusyContexts = 8;

}  // namespace

ContextPool::~ContextPool() {
  for (const auto& context : idle_) {
    for (const auto& work : context->pending) work->drain();
  }
}

std::shared_ptr<Context> ContextPool::borrow(const std::optional<StreamIdentity>& stream) {
  if (Contexts ready = take_ready(stream, 1); !ready.empty()) return std::move(ready.front());
  std::unique_lock lock(mutex_);
  const auto is_busy = [](const auto& context) { return !context->pending.empty(); };
  if (std::cmp_less(std::ranges::count_if(idle_, is_busy), kMostBusyContexts)) {
    lock.unlock();
    return make_context_();
  }
  const auto oldest = std::ranges::find_if(idle_, is_busy);
  (*oldest)->pending.back()->order_before(stream ? stream->handle : (*oldest)->own_stream());
  std::shared_ptr<Context> context = std::move(*oldest);
  idle_.erase(oldest);
  return context;
}

void ContextPool::give_back(std::shared_ptr<Context> context) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

std::shared_ptr<Context> ContextPool::give_away(const StreamIdentity& stream) {
  if (const std::scoped_lock lock(mutex_);
      stream.capture_id == last_capture_.capture_id && stream.handle == last_capture_.handle) {
    if (auto shared = last_given_.lock()) return shared;
  }
  Contexts ready = take_ready(std::nullopt, 1);
  auto context = ready.empty() ? make_context_() : std::move(ready.front());
  const std::scoped_lock lock(mutex_);
  last_capture_ = stream;
  last_given_ = context;
  return context;
}

void ContextPool::drop_idle() { take_ready(std::nullopt, SIZE_MAX); }

// Takes up to `most` contexts whose work has finished or is on `stream`, the latest used first.
ContextPool::Contexts ContextPool::take_ready(const std::optional<StreamIdentity>& stream,
                                              size_t most) {
  std::vector<std::shared_ptr<PendingWork>> finished;
  Contexts taken;
  {
    const std::scoped_lock lock(mutex_);
    for (std::ptrdiff_t i = std::ssize(idle_) - 1; i >= 0; --i) {
      auto& pending = idle_[i]->pending;
      while (!pending.empty() && pending.front()->has_ended()) {
        finished.push_back(std::move(pending.front()));
        pending.pop_front();
      }
      const bool is_on_same_stream = stream && stream->id == idle_[i]->last_stream;
      if (taken.size() < most && (pending.empty() || is_on_same_stream)) {
        taken.push_back(std::move(idle_[i]));
        idle_.erase(idle_.begin() + i);
      }
    }
  }
  // With the lock released, since this runs the deleters of the caller's tensors.
  for (const auto& work : finished) work->release_memory();
  return taken;
}

}  // namespace headrace::gpu

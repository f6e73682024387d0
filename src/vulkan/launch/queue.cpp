#include "vulkan/launch/queue.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace::vulkan {
namespace {

using gpu::Sequence;

gpu::StreamIdentity new_identity() {
  static std::atomic<uint64_t> count = 0;
  return {.id = ++count, .follows_default = true};
}

}  // namespace

CommandContext::CommandContext(const Gpu& gpu)
    : identity(new_identity()),
      launcher(gpu),
      stream(gpu.logical(), gpu.queue(), gpu.host_memory()) {}

CommandQueue::CommandQueue(const Gpu& gpu, gpu::ModelResources& model,
                           const plan::QueueOptions& options)
    : model_(model),
      gpu_(gpu),
      cancellation_(options.waits ? options.cancellation : plan::Cancellation{}),
      work_(std::make_shared<Work>(gpu)) {
  const DriverScope scope;
  // What earlier calls have left pending is all on the one queue, so any idle context will do.
  context_ = std::static_pointer_cast<CommandContext>(model.contexts.borrow(gpu::StreamIdentity{}));
}

CommandQueue::~CommandQueue() {
  // The call has failed, and the caller is about to free what is in use.
  if (is_pending_) {
    clean_up([this] {
      stream().finish();
      is_pending_ = false;
    });
  }
  if (is_pending_) return;  // The context may hold half a run, so it goes too.
  work_.reset();
  model_.contexts.give_back(std::move(context_));
}

Tensor CommandQueue::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = count_elements(shape) * size_of(dtype);
  gpu::Heap::Loan loan =
      context_->sparing_scratch([&] { return model_.heap->lend(bytes, context_->identity); });
  work_->keep(loan.memory);
  return {dtype, std::move(shape), loan.memory.get(), gpu_.device(), std::move(loan.lease)};
}

void CommandQueue::run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) {
  const auto& sequence = static_cast<const Sequence&>(prepared);
  const DriverScope scope;
  gpu::Route out = begin_run(sequence, inputs, outputs);
  context_->launcher.launch(sequence, context_->bases, stream(), cancellation_);
  end_run(std::move(out));
}

std::vector<plan::StepTime> CommandQueue::run_timed(const plan::Prepared& prepared, Tensors inputs,
                                                    Tensors outputs) {
  const auto& sequence = static_cast<const Sequence&>(prepared);
  const DriverScope scope;
  gpu::Route out = begin_run(sequence, inputs, outputs);
  auto times = context_->launcher.launch_timed(sequence, context_->bases, stream());
  end_run(std::move(out));
  wait();
  return times;
}

gpu::Route CommandQueue::begin_run(const Sequence& sequence, Tensors inputs, Tensors outputs) {
  const gpu::Locate locate = [this](const Tensor& tensor) {
    if (tensor.device() == Device::cpu()) return gpu::Residence::pageable;
    gpu_.region_of(tensor);  // May throw.
    return gpu::Residence::device;
  };
  gpu::Routes routes = context_->sparing_scratch([&] {
    return gpu::route_tensors(sequence, inputs, outputs, locate, *context_, *model_.heap);
  });
  work_->add_run(sequence, *context_);

  is_pending_ = true;
  if (!routes.in.staged.empty()) {
    complete_host_tensors();
    stream().upload(gpu_.region_at(routes.in.staged_at), routes.in.staged);
  }
  for (const auto& [source, base, bytes] : routes.in.direct)
    stream().copy(gpu_.region_at(context_->bases[base]), gpu_.region_at(source), bytes);
  return std::move(routes.out);
}

void CommandQueue::end_run(gpu::Route out) {
  for (const auto& [target, base, bytes] : out.direct)
    stream().copy(gpu_.region_at(target), gpu_.region_at(context_->bases[base]), bytes);
  if (!out.staged.empty()) stream().download(std::move(out.staged), gpu_.region_at(out.staged_at));
  stream().submit();
}

// Vulkan cannot call the host in the queue's order, so the host waits before it reads them.
void CommandQueue::complete_host_tensors() {
  if (stream().has_undelivered()) stream().finish();
}

void CommandQueue::copy(const Tensor& source, const Tensor& target) {
  if (source.byte_count() == 0) return;
  const DriverScope scope;
  const bool to_host = target.device() == Device::cpu();
  is_pending_ = true;
  if (source.device() == Device::cpu()) {
    complete_host_tensors();
    if (to_host) {
      std::memmove(target.data(), source.data(), source.byte_count());
    } else {
      stream().upload(gpu_.region_of(target), gpu::HostBundle(source));
    }
  } else if (to_host) {
    stream().download(gpu::HostBundle(target), gpu_.region_of(source));
  } else {
    stream().copy(gpu_.region_of(target), gpu_.region_of(source), source.byte_count());
  }
  stream().barrier();
}

void CommandQueue::wait() {
  {
    const DriverScope scope;
    stream().finish();
    is_pending_ = false;
  }
  work_->raise_bad_index();
}

std::shared_ptr<EnqueuedRun::Completion> CommandQueue::detach(Tensors used) {
  work_->keep(std::make_shared<std::vector<Tensor>>(used.begin(), used.end()));
  const DriverScope scope;
  complete_host_tensors();
  work_->seal(stream().submit());
  context_->pending.push_back(work_);
  is_pending_ = false;
  return work_;
}

}  // namespace headrace::vulkan

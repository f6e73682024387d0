#include "cuda/launch/queue.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/memory.h"

namespace headrace::cuda {
namespace {

using gpu::Base;
using gpu::Sequence;

constexpr int64_t kRunsBeforeOwnGraph = 8;

std::shared_ptr<StreamContext> as_stream_context(std::shared_ptr<gpu::Context> context) {
  return std::static_pointer_cast<StreamContext>(std::move(context));
}

}  // namespace

StreamQueue::StreamQueue(const Gpu& gpu, gpu::ModelResources& model, Dependency dependency,
                         const plan::QueueOptions& options)
    : model_(model),
      gpu_(gpu),
      dependency_(dependency),
      options_(options),
      work_(std::make_shared<Work>(gpu)) {
  const Gpu::Scope scope(gpu_);
  if (is_on_own_stream()) {
    context_ = as_stream_context(model.contexts.borrow(std::nullopt));
    stream_ = context_->stream_info;
    must_follow_default_ = true;
    return;
  }
  stream_ = inspect_stream(gpu_, options.stream.value_or(nullptr));
  if (!is_captured()) context_ = as_stream_context(model.contexts.borrow(stream_));
}

StreamQueue::~StreamQueue() {
  if (is_captured()) return;
  // The call has failed, and the caller is about to free what is in use.
  if (is_pending_) gpu_.clean_up([this] { driver().cuStreamSynchronize(stream_.handle); });
  context_->checked.clear();
  work_.reset();
  model_.contexts.give_back(std::move(context_));
}

// Under capture, nothing is taken from the model until the call is known to go ahead.
void StreamQueue::begin_work(bool shares_memory) {
  if (!context_) {
    context_ = as_stream_context(model_.contexts.give_away(stream_));
    work_->keep(context_);

    keep_with_graph(stream_.captured_graph, work_);
  }
  is_pending_ = true;
  if (shares_memory && must_follow_default_) {
    must_follow_default_ = false;
    follow_default_stream(stream_.handle, context_->event.get());
  }
}

Tensor StreamQueue::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = count_elements(shape) * size_of(dtype);
  gpu::Heap::Loan loan;
  if (is_captured()) {
    loan.memory = model_.heap->allocate(bytes, &MemoryUsage::outputs);
    loan.lease = loan.memory;
  } else {
    loan = context_->sparing_scratch([&] { return model_.heap->lend(bytes, stream_); });
  }
  const bool is_new_to_this_call = work_->keep(loan.memory);
  // Whoever had it before may have left work on it on the default stream.
  if (is_new_to_this_call && is_on_own_stream()) must_follow_default_ = true;
  if (context_) context_->checked.emplace_back(loan.memory.get(), bytes);
  return {dtype, std::move(shape), loan.memory.get(), gpu_.device(), std::move(loan.lease)};
}

void StreamQueue::run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) {
  run(static_cast<const Sequence&>(prepared), inputs, outputs, /*times=*/0);
}

std::vector<plan::StepTime> StreamQueue::run_timed(const plan::Prepared& prepared, Tensors inputs,
                                                   Tensors outputs) {
  const auto& sequence = static_cast<const Sequence&>(prepared);
  std::vector<gpu::LaunchTime> times(sequence.launches.size());
  const size_t bytes = std::span(times).size_bytes();
  const std::shared_ptr<void> on_gpu = gpu_.allocate_private(bytes);
  work_->keep(on_gpu);
  gpu_.copy(on_gpu.get(), times.data(), bytes);
  run(sequence, inputs, outputs, device_pointer(on_gpu.get()));
  wait();
  gpu_.copy(times.data(), on_gpu.get(), bytes);
  return sequence.step_times(times);
}

void StreamQueue::run(const Sequence& sequence, Tensors inputs, Tensors outputs,
                      CUdeviceptr times) {
  const Gpu::Scope scope(gpu_);
  if (!context_) begin_work(/*shares_memory=*/false);
  gpu::Routes routes = route_tensors(sequence, inputs, outputs);
  work_->add_run(sequence, *context_);
  std::vector<gpu::Address>& bases = context_->bases;
  bases[Base::kTimes] = times;

  begin_work(routes.in.shares_memory || routes.out.shares_memory);
  if (!routes.in.staged.empty()) upload(std::move(routes.in.staged), routes.in.staged_at);
  for (const auto& [source, base, bytes] : routes.in.direct)
    enqueue_copy(bases[base], source, bytes);
  enqueue_kernels(sequence);
  for (const auto& [target, base, bytes] : routes.out.direct)
    enqueue_copy(target, bases[base], bytes);
  if (!routes.out.staged.empty()) download(std::move(routes.out.staged), routes.out.staged_at);
}

gpu::Routes StreamQueue::route_tensors(const Sequence& sequence, Tensors inputs, Tensors outputs) {
  const gpu::Locate residence = [this](const Tensor& tensor) { return locate(tensor); };
  gpu::Routes routes = context_->sparing_scratch([&] {
    return gpu::route_tensors(sequence, inputs, outputs, residence, *context_, *model_.heap);
  });
  context_->checked.swap(context_->checked_before);
  context_->checked.clear();
  return routes;
}

Residence StreamQueue::locate(const Tensor& tensor) {
  if (tensor.device() == Device::cpu()) return residence_of(gpu_, tensor);
  const StreamContext::ByteRange bytes{tensor.data(), tensor.byte_count()};
  const auto lists = [&](const auto& known) {
    return std::ranges::find(known, bytes) != known.end();
  };
  if (lists(context_->checked)) return Residence::device;
  if (!lists(context_->checked_before)) residence_of(gpu_, tensor);  // May throw.
  context_->checked.push_back(bytes);
  return Residence::device;
}

Staging* StreamQueue::stage(gpu::HostBundle bundle) {
  stagings_.push_back(std::make_shared<Staging>(std::move(bundle)));
  if (is_captured()) work_->keep(stagings_.back());
  return stagings_.back().get();
}

void StreamQueue::upload(gpu::HostBundle bundle, CUdeviceptr target) {
  if (!undelivered_.empty()) wait();  // One of those may be what is uploaded.
  Staging* const staging = stage(std::move(bundle));
  is_pending_ = true;
  using enum Staging::Patience;
  staging->upload(gpu_, target, stream_.handle,
                  is_captured()    ? captured
                  : options_.waits ? waits
                                   : enqueues);
}

void StreamQueue::download(gpu::HostBundle bundle, CUdeviceptr source) {
  Staging* const staging = stage(std::move(bundle));
  const bool may_wait = options_.waits && !is_captured();
  if (may_wait && staging->is_large())
    return staging->download_and_deliver(gpu_, source, stream_.handle);
  staging->download(gpu_, source, stream_.handle);
  if (may_wait) {
    undelivered_.push_back(staging);
  } else {
    staging->deliver_in_order(stream_.handle);
  }
}

void StreamQueue::copy(const Tensor& source, const Tensor& target) {
  if (source.byte_count() == 0) return;
  const Gpu::Scope scope(gpu_);
  const bool from_host = residence_of(gpu_, source) == Residence::pageable;
  const bool to_host = residence_of(gpu_, target) == Residence::pageable;
  if (source.device() == Device::cpu() && target.device() == Device::cpu()) {
    // By way of the GPU, which keeps it in the stream's order.
    const Tensor between = allocate(source.dtype(), source.shape());
    copy(source, between);
    copy(between, target);
    return;
  }
  begin_work(/*shares_memory=*/true);
  if (!from_host && !to_host) {
    enqueue_copy(device_pointer(target.data()), device_pointer(source.data()), source.byte_count());
    return;
  }
  if (from_host) {
    upload(gpu::HostBundle(source), device_pointer(target.data()));
  } else {
    download(gpu::HostBundle(target), device_pointer(source.data()));
  }
}

void StreamQueue::enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) const {
  check(driver().cuMemcpyAsync(target, source, bytes, stream_.handle), "copy a tensor");
}

void StreamQueue::enqueue_kernels(const Sequence& sequence) {
  const size_t count = sequence.launches.size();
  if (is_captured() || count <= 1) return launch_directly(sequence, 0, count);

  const bool may_be_cancelled = options_.waits && options_.cancellation.is_possible();
  if (may_be_cancelled && !sequence.slice_ends.empty()) return launch_in_slices(sequence);

  // A Plan that keeps coming back repays building its own graph.
  Replay& own = context_->replays.insert(sequence.identity, {});
  ++own.runs;
  if (own.runs > kRunsBeforeOwnGraph)
    return launch_as_graph(sequence, own, /*is_often_patched=*/false);

  if (sequence.hides_launches) return launch_directly(sequence, 0, count);

  // Plans with the same kernels share a graph, once those kernels have run before.
  Replay& shared = context_->replays.insert(sequence.kernels, {});
  ++shared.runs;
  if (shared.runs == 1) return launch_directly(sequence, 0, count);
  launch_as_graph(sequence, shared, /*is_often_patched=*/true);
}

void StreamQueue::launch_directly(const Sequence& sequence, size_t begin, size_t end) const {
  enqueue_launches(sequence, begin, end, context_->bases, stream_.handle, dependency_);
}

void StreamQueue::launch_as_graph(const Sequence& sequence, Replay& replay,
                                  bool is_often_patched) const {
  if (!replay.graph)
    replay.graph.emplace(gpu_, sequence, context_->bases, dependency_, is_often_patched);
  replay.graph->launch(sequence, context_->bases, stream_.handle);
}

// What is enqueued cannot be taken back, so the host stays only one slice ahead of the GPU.
void StreamQueue::launch_in_slices(const Sequence& sequence) const {
  const std::array ends{gpu_.make_event(), gpu_.make_event()};
  size_t begin = 0;
  for (size_t slice = 0; slice < sequence.slice_ends.size(); ++slice) {
    CUevent end = ends[slice % 2].get();
    check(driver().cuEventSynchronize(end), "run the model");
    options_.cancellation.check();
    launch_directly(sequence, begin, sequence.slice_ends[slice]);
    check(driver().cuEventRecord(end, stream_.handle), "mark the end of a slice");
    begin = sequence.slice_ends[slice];
  }
}

void StreamQueue::enqueue(const std::function<void(Stream)>& work) {
  const Gpu::Scope scope(gpu_);
  begin_work(/*shares_memory=*/true);
  work(stream_.handle);
}

void StreamQueue::wait() {
  {
    const Gpu::Scope scope(gpu_);
    is_pending_ = false;
    check(driver().cuStreamSynchronize(stream_.handle), "run the model");
  }
  work_->raise_bad_index();
  for (const Staging* staging : std::exchange(undelivered_, {})) staging->deliver();
  stagings_.clear();
}

std::shared_ptr<EnqueuedRun::Completion> StreamQueue::detach(Tensors used) {
  work_->keep(std::make_shared<std::vector<Tensor>>(used.begin(), used.end()));
  for (const auto& staging : std::exchange(stagings_, {})) work_->keep(staging);
  const Gpu::Scope scope(gpu_);
  work_->seal(stream_);
  if (is_captured()) return work_;
  context_->pending.push_back(work_);
  context_->last_stream = stream_.id;
  is_pending_ = false;
  return work_;
}

}  // namespace headrace::cuda

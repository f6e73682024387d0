#include "cuda/launch/queue.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/memory.h"
#include "cuda/memory/pinned.h"

namespace headrace::cuda {
namespace {

constexpr int64_t kRunsBeforeOwnGraph = 8;

// Kernels move 16 bytes at a time.
bool is_usable_in_place(const Tensor& tensor, Residence residence) {
  return residence == Residence::device && device_pointer(tensor.data()) % 16 == 0;
}

}  // namespace

Resources::Resources(const Gpu& device, size_t memory_limit)
    : gpu(device),
      heap(std::make_shared<Heap>(device, Heap::Limits{.total = memory_limit},
                                  [this] { contexts.drop_idle(); })),
      weights(std::make_shared<plan::WeightStore>()),
      contexts(device) {}

/// How the tensors that kernels cannot use where they lie reach their room after the Plan's arena.
struct StreamQueue::Routes {
  struct Copy {
    CUdeviceptr outside;
    int base;
    size_t bytes;
  };
  struct Way {
    std::shared_ptr<Staging> staged;
    CUdeviceptr staged_at = 0;
    std::vector<Copy> direct;
  };

  Way in, out;
  bool shares_memory = false;  ///< Whether the GPU touches any memory of the caller's.
};

StreamQueue::StreamQueue(Resources& model, const plan::QueueOptions& options)
    : model_(model), gpu_(model.gpu), options_(options), work_(std::make_shared<Work>(gpu_)) {
  const Gpu::Scope scope(gpu_);
  if (is_on_own_stream()) {
    context_ = model.contexts.borrow(std::nullopt);
    stream_ = context_->own_stream_info;
    must_follow_default_ = true;
    return;
  }
  stream_ = inspect_stream(gpu_, options.stream.value_or(nullptr));
  if (!is_captured()) context_ = model.contexts.borrow(stream_);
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
    context_ = model_.contexts.give_away(stream_);
    work_->keep(context_);
    work_->keep(model_.weights);
    keep_with_graph(stream_.captured_graph, work_);
  }
  is_pending_ = true;
  if (shares_memory && std::exchange(must_follow_default_, false))
    follow_default_stream(stream_.handle, context_->event.get());
}

// The scratch of earlier, larger calls must not starve this one.
template <class Allocate>
auto StreamQueue::sparing_scratch(const Allocate& allocate) {
  try {
    return allocate();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory || !context_) throw;
  }
  context_->arena.release();
  context_->workspace.release();
  return allocate();
}

Tensor StreamQueue::allocate(DType dtype, std::vector<int64_t> shape) {
  const size_t bytes = count_elements(shape) * size_of(dtype);
  Heap::Loan loan;
  if (is_captured()) {
    loan.lease = loan.memory = model_.heap->allocate(bytes, &MemoryUsage::outputs);
  } else {
    loan = sparing_scratch([&] { return model_.heap->lend(bytes, stream_); });
  }
  // Whoever had it before may have left work on it on the default stream.
  if (work_->keep(loan.memory) && is_on_own_stream()) must_follow_default_ = true;
  if (context_) context_->checked.emplace_back(loan.memory.get(), bytes);
  return {dtype, std::move(shape), loan.memory.get(), gpu_.device(), std::move(loan.lease)};
}

void StreamQueue::run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) {
  run(static_cast<const Sequence&>(prepared), inputs, outputs, 0);
}

std::vector<plan::StepTime> StreamQueue::run_timed(const plan::Prepared& prepared, Tensors inputs,
                                                   Tensors outputs) {
  const auto& sequence = static_cast<const Sequence&>(prepared);
  std::vector<LaunchTime> times(sequence.launches.size());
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
  if (!context_) begin_work(false);
  const Routes routes = sparing_scratch([&] { return route(sequence, inputs, outputs); });
  std::vector<CUdeviceptr>& bases = context_->bases;
  work_->keep(context_->arena.memory());
  work_->keep(context_->workspace.memory());
  bases[Base::kStatus] = device_pointer(work_->status_for(sequence, context_->status));
  bases[Base::kTimes] = times;

  begin_work(routes.shares_memory);
  if (routes.in.staged) upload(routes.in.staged, routes.in.staged_at);
  for (const auto& [source, base, bytes] : routes.in.direct)
    enqueue_copy(bases[base], source, bytes);
  enqueue_kernels(sequence);
  for (const auto& [target, base, bytes] : routes.out.direct)
    enqueue_copy(target, bases[base], bytes);
  if (routes.out.staged) download(routes.out.staged, routes.out.staged_at);
}

// Also sets the bases of the scratch memory and the tensors.
StreamQueue::Routes StreamQueue::route(const Sequence& sequence, Tensors inputs, Tensors outputs) {
  Routes routes;
  std::vector<CUdeviceptr>& bases = context_->bases;
  bases.assign(Base::input(static_cast<int>(std::max(inputs.size(), outputs.size()))), 0);
  std::vector<int> staged_in, staged_out;
  size_t end = sequence.arena_bytes;
  const auto add = [&](const Tensor& tensor, int base, Routes::Way& way, std::vector<int>& staged) {
    if (tensor.byte_count() == 0) return;
    const Residence residence = locate(tensor);
    if (is_staged(tensor, residence)) {
      if (!way.staged) way.staged = std::make_shared<Staging>();
      bases[base] = way.staged->add(tensor);
      staged.push_back(base);
      return;
    }
    routes.shares_memory = true;
    if (is_usable_in_place(tensor, residence)) {
      bases[base] = device_pointer(tensor.data());
    } else {
      way.direct.push_back({device_pointer(tensor.data()), base, tensor.byte_count()});
      bases[base] = std::exchange(end, end + round_up(tensor.byte_count(), plan::kArenaAlignment));
    }
  };
  for (const int slot : sequence.inputs_read)
    add(inputs[slot], Base::input(slot), routes.in, staged_in);
  for (int slot = 0; slot < std::ssize(outputs); ++slot)
    add(outputs[slot], Base::output(slot), routes.out, staged_out);
  for (Routes::Way* way : {&routes.in, &routes.out}) {
    if (way->staged) way->staged_at = std::exchange(end, end + way->staged->bytes());
  }

  context_->checked.swap(context_->checked_before);
  context_->checked.clear();

  const CUdeviceptr arena = context_->arena.reserve(end, *model_.heap);
  bases[Base::kWorkspace] = context_->workspace.reserve(sequence.workspace_bytes, *model_.heap);
  bases[Base::kArena] = arena;
  for (Routes::Way* way : {&routes.in, &routes.out}) {
    way->staged_at += arena;
    for (const int base : way == &routes.in ? staged_in : staged_out) bases[base] += way->staged_at;
    for (const Routes::Copy& copy : way->direct) bases[copy.base] += arena;
  }
  return routes;
}

Residence StreamQueue::locate(const Tensor& tensor) {
  if (tensor.device() == Device::cpu()) return residence_of(gpu_, tensor);
  const std::pair<const void*, size_t> bytes{tensor.data(), tensor.byte_count()};
  const auto lists = [&](const auto& known) {
    return std::ranges::find(known, bytes) != known.end();
  };
  if (lists(context_->checked)) return Residence::device;
  if (!lists(context_->checked_before)) residence_of(gpu_, tensor);
  context_->checked.push_back(bytes);
  return Residence::device;
}

// A call that waits anyway leaves a very large tensor to the driver, which needs no block that big.
bool StreamQueue::is_staged(const Tensor& tensor, Residence residence) const {
  return residence == Residence::pageable &&
         (tensor.byte_count() <= kMostPooledBytes || !options_.waits || is_captured());
}

void StreamQueue::upload(const std::shared_ptr<Staging>& staging, CUdeviceptr target) {
  work_->keep(staging);
  if (!undelivered_.empty()) wait();  // One of those may be what is uploaded.
  is_pending_ = true;
  staging->upload(gpu_, target, stream_.handle, is_captured());
}

void StreamQueue::download(const std::shared_ptr<Staging>& staging, CUdeviceptr source) {
  work_->keep(staging);
  staging->download(gpu_, source, stream_.handle);
  if (options_.waits && !is_captured()) {
    undelivered_.push_back(staging.get());
  } else {
    staging->deliver_in_order(stream_.handle);
  }
}

void StreamQueue::copy(const Tensor& source, const Tensor& target) {
  if (source.byte_count() == 0) return;
  const Gpu::Scope scope(gpu_);
  const bool from_host = is_staged(source, residence_of(gpu_, source));
  const bool to_host = is_staged(target, residence_of(gpu_, target));
  if (source.device() == Device::cpu() && target.device() == Device::cpu()) {
    // By way of the GPU, which keeps it in the stream's order.
    const Tensor between = allocate(source.dtype(), source.shape());
    copy(source, between);
    return copy(between, target);
  }
  begin_work(true);
  if (!from_host && !to_host)
    return enqueue_copy(device_pointer(target.data()), device_pointer(source.data()),
                        source.byte_count());
  const auto staging = std::make_shared<Staging>();
  staging->add(from_host ? source : target);
  from_host ? upload(staging, device_pointer(target.data()))
            : download(staging, device_pointer(source.data()));
}

void StreamQueue::enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) const {
  check(driver().cuMemcpyAsync(target, source, bytes, stream_.handle), "copy a tensor");
}

// A Plan that keeps coming back repays building its own graph. The others are launched directly if
// that keeps the GPU busy, or if their kernels are new; else they share a graph that is patched.
void StreamQueue::enqueue_kernels(const Sequence& sequence) {
  const size_t count = sequence.launches.size();
  if (is_captured() || count <= 1)
    return sequence.launch(0, count, context_->bases, stream_.handle);
  if (options_.waits && options_.cancellation.is_possible() && !sequence.slice_ends.empty())
    return launch_in_slices(sequence);

  Replay* replay = &context_->replays.insert(sequence.identity, {});
  const bool is_hot = ++replay->runs > kRunsBeforeOwnGraph;
  if (!is_hot && !sequence.hides_launches) replay = &context_->replays.insert(sequence.kernels, {});
  if (!is_hot && (sequence.hides_launches || ++replay->runs == 1))
    return sequence.launch(0, count, context_->bases, stream_.handle);
  if (!replay->graph) replay->graph.emplace(gpu_, sequence, context_->bases, !is_hot);
  replay->graph->launch(sequence, context_->bases, stream_.handle);
}

// What is enqueued cannot be taken back, so the host stays only one slice ahead of the GPU.
void StreamQueue::launch_in_slices(const Sequence& sequence) const {
  const std::array ends{gpu_.make_event(), gpu_.make_event()};
  size_t begin = 0;
  for (size_t slice = 0; slice < sequence.slice_ends.size(); ++slice) {
    CUevent end = ends[slice % 2].get();
    check(driver().cuEventSynchronize(end), "run the model");
    options_.cancellation.check();
    sequence.launch(begin, sequence.slice_ends[slice], context_->bases, stream_.handle);
    check(driver().cuEventRecord(end, stream_.handle), "mark the end of a slice");
    begin = sequence.slice_ends[slice];
  }
}

void StreamQueue::enqueue(const std::function<void(Stream)>& work) {
  const Gpu::Scope scope(gpu_);
  begin_work(true);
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
}

std::shared_ptr<EnqueuedRun::Completion> StreamQueue::detach(Tensors used) {
  work_->keep(std::make_shared<std::vector<Tensor>>(used.begin(), used.end()));
  const Gpu::Scope scope(gpu_);
  work_->seal(stream_);
  if (is_captured()) return work_;
  context_->pending.push_back(work_);
  context_->last_stream = stream_.id;
  is_pending_ = false;
  return work_;
}

}  // namespace headrace::cuda

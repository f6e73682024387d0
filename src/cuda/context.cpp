#include "cuda/context.h"

#include <utility>

#include "base/memory.h"
#include "ir/reference.h"

namespace headrace::cuda {
namespace {

// More than a Program's Plans, or cycling through those would build a graph on every call.
constexpr size_t kMostGraphs = 128;
constexpr int64_t kRunsBeforeOwnGraph = 8;

// Kernels move 16 bytes at a time.
bool is_usable_in_place(const Tensor& tensor) {
  return tensor.device().kind == Device::Kind::cuda && device_pointer(tensor.data()) % 16 == 0;
}

}  // namespace

Context::Context(Gpu& gpu)
    : gpu_(gpu),
      stream_(gpu.make_stream()),
      status_(std::static_pointer_cast<Status>(gpu.allocate_mailbox())),
      graphs_(kMostGraphs) {}

void Context::run(const plan::Prepared& prepared, std::span<const Tensor> inputs,
                  std::span<const Tensor> outputs) {
  const auto& sequence = static_cast<const Sequence&>(prepared);
  const Gpu::Scope scope(gpu_);
  place_tensors(sequence, inputs, outputs);
  *status_ = {};
  try {
    for (const int slot : sequence.inputs_read) {
      enqueue_copy(bases_[Address::input_base(slot)], device_pointer(inputs[slot].data()),
                   inputs[slot].byte_count());
    }
    enqueue_kernels(sequence);
    for (int slot = 0; slot < std::ssize(outputs); ++slot) {
      enqueue_copy(device_pointer(outputs[slot].data()), bases_[Address::output_base(slot)],
                   outputs[slot].byte_count());
    }
  } catch (...) {
    driver().cuStreamSynchronize(stream_.get());  // The caller is about to free what is in use.
    throw;
  }
  check(driver().cuStreamSynchronize(stream_.get()), "run the model");
  if (status_->site != 0) {
    const Sequence::Site& site = sequence.sites.at(status_->site - 1);
    ir::index_out_of_range(site.origin, status_->index, site.extent);
  }
}

std::vector<double> Context::run_timed(const Sequence& sequence, std::span<const Tensor> inputs,
                                       std::span<const Tensor> outputs) {
  std::vector<int64_t> ends(sequence.launches.size());
  const size_t bytes = std::span(ends).size_bytes();
  end_times_ = gpu_.allocate(bytes, Gpu::Lifetime::call);
  gpu_.copy(end_times_.get(), ends.data(), bytes);
  run(sequence, inputs, outputs);
  gpu_.copy(ends.data(), std::exchange(end_times_, nullptr).get(), bytes);
  std::vector<double> times(ends.size());
  for (size_t i = 1; i < ends.size(); ++i)
    times[i] = static_cast<double>(ends[i] - ends[i - 1]) / 1e3;
  return times;
}

// Tensors that kernels cannot use where they lie get room after the arena.
void Context::place_tensors(const Sequence& sequence, std::span<const Tensor> inputs,
                            std::span<const Tensor> outputs) {
  const auto for_each_tensor = [&](auto visit) {
    for (const int slot : sequence.inputs_read) visit(inputs[slot], Address::input_base(slot));
    for (int slot = 0; slot < std::ssize(outputs); ++slot)
      visit(outputs[slot], Address::output_base(slot));
  };
  const auto room_for = [](const Tensor& tensor) {
    return is_usable_in_place(tensor) ? 0 : round_up(tensor.byte_count(), plan::kArenaAlignment);
  };
  size_t needed = sequence.arena_bytes;
  for_each_tensor([&](const Tensor& tensor, int /*base*/) { needed += room_for(tensor); });
  if (needed > arena_bytes_) {
    arena_bytes_ = 0;
    arena_.reset();  // First, so that the two are never held together.
    // A little extra, so that a growing cache does not move the arena on every call.
    const size_t bytes = needed + needed / 16;
    arena_ = gpu_.allocate(bytes, Gpu::Lifetime::model);
    arena_bytes_ = bytes;
  }

  bases_.assign(Address::input_base(static_cast<int>(std::max(inputs.size(), outputs.size()))), 0);
  bases_[Address::kArena] = device_pointer(arena_.get());
  bases_[Address::kStatus] = device_pointer(status_.get());
  bases_[Address::kEndTimes] = device_pointer(end_times_.get());
  CUdeviceptr room = bases_[Address::kArena] + sequence.arena_bytes;
  for_each_tensor([&](const Tensor& tensor, int base) {
    bases_[base] = is_usable_in_place(tensor) ? device_pointer(tensor.data()) : room;
    room += room_for(tensor);
  });
}

void Context::enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  if (target == source || bytes == 0) return;
  check(driver().cuMemcpyAsync(target, source, bytes, stream_.get()), "copy a tensor");
}

// Kernels met for the first time are launched directly. After that, Plans with the same kernels
// share a graph that is patched; only one that keeps coming back repays building its own.
void Context::enqueue_kernels(const Sequence& sequence) {
  if (sequence.launches.empty()) return;
  const bool is_hot = sequence.runs.fetch_add(1, std::memory_order_relaxed) >= kRunsBeforeOwnGraph;
  const Key key = is_hot ? sequence.identity : sequence.kernels;
  const bool is_worth_a_graph = is_hot || graphs_.find(key) != nullptr;
  std::optional<Graph>& graph = graphs_.insert(key, std::nullopt);
  if (is_worth_a_graph) {
    if (!graph) graph.emplace(gpu_, sequence, bases_);
    graph->launch(sequence, bases_, stream_.get());
    return;
  }
  for (const Launch& launch : sequence.launches) {
    enqueue(launch, bases_, stream_.get(),
            sequence.overlaps && &launch != sequence.launches.data());
  }
}

}  // namespace headrace::cuda

#include "runtime/call.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "base/os/process.h"
#include "runtime/profiling.h"

namespace headrace::runtime {

Call::Call(const Model& model, const RunOptions& options, std::optional<Stream> stream, bool waits)
    : model_(model),
      options_(options),
      cancellation_(options.is_cancelled),
      waits_(waits),
      queue_(model.backend.open_queue({stream, waits, cancellation_})) {
  cancellation_.check();
  if (!options.profile) return;
  if (is_captured())
    fail(ErrorKind::invalid_argument,
         "a run cannot be profiled while its stream is being captured");
  profiled_ = {model.device, os::thread_id(), profile_clock(), 0, {}};
}

Tensor Call::allocate(Device device, DType dtype, const std::vector<int64_t>& shape) {
  if (!is_plain(dtype)) return {dtype, shape};
  return device == Device::cpu() ? model_.host_blocks.allocate(dtype, shape)
                                 : queue_->allocate(dtype, shape);
}

Tensor Call::allocate_output(size_t index, DType dtype, const std::vector<int64_t>& shape,
                             std::span<const Tensor> inputs, int shared) {
  if (const Tensor* buffer = buffer_for(index, dtype, shape)) {
    const auto is_read = [&](const Tensor& input) {
      const bool is_updated = &input - inputs.data() == shared && input.data() == buffer->data() &&
                              input.byte_count() == buffer->byte_count();
      return !is_updated && overlap(*buffer, input);
    };
    if (std::ranges::none_of(inputs, is_read)) return *buffer;
    return allocate(device(), dtype, shape);
  }
  return allocate(is_wanted(index) ? device_for(index) : device(), dtype, shape);
}

void Call::run(const CompiledSegment& segment, SymbolValues symbols, const ReadyPlan& ready,
               std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  if (!ready.has_steps) return;
  if (!options_.profile) return queue_->run(*ready.prepared, inputs, outputs);
  const std::vector<plan::StepTime> times = queue_->run_timed(*ready.prepared, inputs, outputs);
  record_steps(segment.program(), segment.make_plan(symbols), times, profiled_.steps);
}

Tensor Call::to_host(const Tensor& tensor, const std::string& reader) {
  if (device() == Device::cpu()) return tensor;
  if (first_reader_.empty()) first_reader_ = reader;
  expect(!is_captured(), "no read of a tensor under capture");
  Tensor result = moved_to(Device::cpu(), tensor);
  queue_->wait();
  return result;
}

Tensor Call::to_device(const Tensor& tensor) { return moved_to(device(), tensor); }

Tensor Call::moved_to(Device device, const Tensor& value) {
  if (value.dtype() == DType::sequence) {
    const auto is_in_place = [&](const Tensor& item) {
      return item.device() == device && item.dtype() != DType::sequence;
    };
    if (std::ranges::all_of(value.items(), is_in_place)) return value;
    Tensors items;
    for (const Tensor& item : value.items()) items.push_back(moved_to(device, item));
    return Tensor::sequence(std::move(items));
  }
  if (value.device() == device || !is_plain(value.dtype())) return value;
  Tensor result = allocate(device, value.dtype(), value.shape());
  copy(value, result);
  return result;
}

std::shared_ptr<EnqueuedRun::Completion> Call::finish(Tensors& outputs,
                                                      const NamedTensors& inputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const Tensor* buffer = buffer_for(i, outputs[i].dtype(), outputs[i].shape())) {
      if (buffer->dtype() == DType::string) {
        std::ranges::copy(outputs[i].elements<std::string>(),
                          buffer->elements<std::string>().begin());
      } else if (buffer->data() != outputs[i].data() || buffer->device() != outputs[i].device()) {
        copy(outputs[i], *buffer);
      }
      outputs[i] = *buffer;
    } else if (!is_wanted(i)) {
      outputs[i] = {};
    } else if (device() != Device::cpu()) {
      outputs[i] = moved_to(device_for(i), outputs[i]);
    }
  }

  std::shared_ptr<EnqueuedRun::Completion> completion;
  if (waits_ && !is_captured()) {
    queue_->wait();
  } else {
    Tensors used;
    for (const NamedTensors* given : {&inputs, &options_.output_buffers}) {
      for (const auto& [name, tensor] : *given) used.push_back(tensor);
    }
    completion = queue_->detach(used);
  }
  if (options_.profile) {
    profiled_.duration = profile_clock() - profiled_.start;
    options_.profile->add(std::move(profiled_));
  }
  return completion;
}

bool Call::is_wanted(size_t index) const {
  return options_.wanted_outputs.empty() ||
         std::ranges::count(options_.wanted_outputs, model_.outputs[index].name) > 0;
}

Device Call::device_for(size_t index) const {
  const auto found = options_.output_devices.find(model_.outputs[index].name);
  return found == options_.output_devices.end() ? options_.output_device : found->second;
}

const Tensor* Call::buffer_for(size_t index, DType dtype, const std::vector<int64_t>& shape) const {
  const auto found = options_.output_buffers.find(model_.outputs[index].name);
  if (found == options_.output_buffers.end()) return nullptr;
  const auto& [name, buffer] = *found;
  if (!is_array(dtype))
    fail(ErrorKind::invalid_argument, "output '{}' is a {}, and so can have no buffer", name,
         dtype);
  if (buffer.dtype() != dtype || buffer.shape() != shape) {
    fail(ErrorKind::invalid_argument, "output '{}' is {} {}, but the buffer given for it is {} {}",
         name, dtype, shape, buffer.dtype(), buffer.shape());
  }
  return &buffer;
}

}  // namespace headrace::runtime

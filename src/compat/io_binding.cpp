#include "compat/io_binding.h"

#include <algorithm>
#include <utility>

#include "headrace/system.h"

namespace headrace::compat {
namespace {

bool have_shapes(const NamedTensors& tensors, const NamedShapes& shapes) {
  return std::ranges::equal(tensors, shapes, [](const auto& tensor, const auto& shape) {
    return tensor.first == shape.first && is_array(tensor.second.dtype()) &&
           tensor.second.shape() == shape.second;
  });
}

bool settle_output_shapes(const Session& session, const NamedShapes& input_shapes) {
  try {
    return session.inspect(input_shapes).complete;
  } catch (const Error&) {
    return false;  // The reference makes no plans. Any other cause is the run's to report.
  }
}

}  // namespace

size_t output_index(const Session& session, std::string_view name) {
  const std::vector<TensorInfo>& outputs = session.outputs();
  const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
  if (found != outputs.end()) return found - outputs.begin();

  std::string message = "the model has no output named '" + std::string(name) + "'";
  for (const TensorInfo& output : outputs) {
    message += &output == outputs.data() ? "; its outputs are '" : ", '";
    message += output.name + "'";
  }
  throw Error(ErrorKind::invalid_argument, message);
}

void IoBinding::bind_input(const std::string& name, Tensor tensor) {
  const bool is_host_array = is_plain(tensor.dtype()) && tensor.device() == Device::cpu();
  if (is_host_array && options_.copies_inputs_to != Device::cpu())
    tensor = copy_to(tensor, options_.copies_inputs_to);
  inputs_.insert_or_assign(name, std::move(tensor));
}

void IoBinding::bind_output(const std::string& name, Device device) { rebind(name, device); }

void IoBinding::bind_output_buffer(const std::string& name, Tensor buffer) {
  Output& output = rebind(name, buffer.device());
  if (is_array(buffer.dtype())) {
    set_buffer(output, std::move(buffer));
  } else {
    output.value = std::move(buffer);
  }
}

void IoBinding::clear_inputs() { inputs_.clear(); }

void IoBinding::clear_outputs() {
  outputs_.clear();
  run_options_ = {};
}

std::span<const IoBinding::Output> IoBinding::fetch_outputs() {
  for (Output& output : outputs_)
    output.is_fetched = output.value && is_plain(output.value->dtype());
  return outputs_;
}

RunOptions& IoBinding::begin_run(const Session& session) {
  if (outputs_.empty())
    throw Error(ErrorKind::invalid_argument, "no output is bound; bind one before running");
  for (Output& output : outputs_) {
    if (output.has_buffer) continue;
    if (!output.is_fetched) {
      output.value.reset();
    } else if (output.value && repeats_shapes(session)) {
      run_options_.output_buffers.insert_or_assign(output.name, *output.value);
    } else {
      run_options_.output_buffers.erase(output.name);
    }
  }
  last_run_ = {{}, nullptr};
  return run_options_;
}

void IoBinding::end_run(const Session& session, EnqueuedRun run) {
  last_run_ = std::move(run);
  std::vector<Tensor> results = std::move(last_run_).outputs();
  const std::vector<TensorInfo>& declared = session.outputs();
  for (Output& output : outputs_) {
    if (output.has_buffer) continue;
    const bool has_index =
        output.index < declared.size() && declared[output.index].name == output.name;
    if (!has_index) output.index = output_index(session, output.name);
    take_result(output, std::move(results[output.index]));
  }
  if (have_shapes(inputs_, last_shapes_)) return;
  are_shapes_settled_.reset();
  last_shapes_.clear();
  for (const auto& [name, tensor] : inputs_) last_shapes_.emplace(name, tensor.shape());
}

/// Whether the next run's outputs are sure to have the shapes of the last one's.
bool IoBinding::repeats_shapes(const Session& session) {
  if (!have_shapes(inputs_, last_shapes_)) return false;
  if (!are_shapes_settled_) are_shapes_settled_ = settle_output_shapes(session, last_shapes_);
  return *are_shapes_settled_;
}

void IoBinding::take_result(Output& output, Tensor result) {
  if (options_.fixes_addresses && is_plain(result.dtype())) {
    set_buffer(output, std::move(result));
    return;
  }
  if (run_options_.output_buffers.erase(output.name) > 0) return;  // The run wrote it in place.
  const bool fits = output.is_fetched && output.value && output.value->dtype() == result.dtype() &&
                    output.value->shape() == result.shape();
  if (fits) {
    last_run_.wait();
    copy(result, *output.value);
  } else {
    output.value = std::move(result);
    output.is_fetched = false;
  }
}

IoBinding::Output& IoBinding::rebind(const std::string& name, Device device) {
  run_options_.output_buffers.erase(name);
  if (device == run_options_.output_device) {
    run_options_.output_devices.erase(name);
  } else {
    run_options_.output_devices.insert_or_assign(name, device);
  }

  const auto bound = std::ranges::find(outputs_, name, &Output::name);
  if (bound != outputs_.end()) {
    *bound = {.name = name, .device = device, .index = bound->index};
    return *bound;
  }
  run_options_.wanted_outputs.push_back(name);
  return outputs_.emplace_back(Output{.name = name, .device = device});
}

void IoBinding::set_buffer(Output& output, Tensor buffer) {
  run_options_.output_buffers.insert_or_assign(output.name, buffer);
  output.value = std::move(buffer);
  output.has_buffer = true;
}

}  // namespace headrace::compat

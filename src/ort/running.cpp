// Runs, with lists of values or with a binding.
#include <algorithm>

#include "api.h"

namespace headrace::ort {
namespace {

using Output = OrtIoBinding::Output;

bool is_set(const OrtRunOptions* options, std::string_view key) {
  if (options == nullptr) return false;
  const auto found = options->config.find(key);
  return found != options->config.end() && !found->second.empty() && found->second != "0";
}

bool takes_the_result(const Output& output) {
  return output.buffer && is_array(output.buffer->dtype) && !output.buffer->is_packed();
}

RunOptions options_for(const OrtSession& session, const OrtRunOptions* given,
                       std::span<const Output> outputs) {
  if (outputs.empty()) refuse("no output was asked for");
  RunOptions options;
  if (session.started_ns != 0) options.profile = session.profile;
  if (given != nullptr) options.is_cancelled = [flag = given->terminate] { return flag->load(); };
  for (const Output& output : outputs) {
    options.wanted_outputs.push_back(output.name);
    if (takes_the_result(output)) {
      options.output_buffers[output.name] = output.buffer->storage;
    } else if (output.device != Device::cpu()) {
      options.output_devices[output.name] = output.device;
    }
  }
  return options;
}

std::vector<OrtValue> results_of(const Session& session, const std::vector<Tensor>& all,
                                 std::span<const Output> outputs) {
  std::vector<OrtValue> results;
  results.reserve(outputs.size());
  for (const Output& output : outputs) {
    const auto& declared = session.outputs();
    const auto index =
        std::ranges::find(declared, output.name, &TensorInfo::name) - declared.begin();
    const OrtValue result(all[index]);
    if (output.buffer && output.buffer->is_packed()) {
      if (result.dtype != output.buffer->dtype || result.shape != output.buffer->shape)
        refuse("the buffer for output '" + output.name + "' has another type or shape");
      copy(result.storage, output.buffer->storage);
    }
    const bool is_in_buffer = output.buffer && is_array(output.buffer->dtype);
    results.push_back(is_in_buffer ? *output.buffer : result);
  }
  return results;
}

EnqueuedRun run(const OrtSession& self, const OrtRunOptions* given, const NamedTensors& inputs,
                std::span<const Output> outputs, bool may_return_early) {
  const RunOptions options = options_for(self, given, outputs);
  const Session session = self.session;
  EnqueuedRun done = may_return_early && is_set(given, "disable_synchronize_execution_providers")
                         ? session.enqueue(inputs, options)
                         : EnqueuedRun(session.run(inputs, options), nullptr);
  if (is_set(given, "memory.enable_memory_arena_shrinkage")) session.release_memory();
  return done;
}

NamedTensors inputs_of(const char* const* names, const OrtValue* const* values, size_t count) {
  NamedTensors inputs;
  for (size_t i = 0; i < count; ++i) {
    const std::string name = &required(list(names, count)[i], "the name of an input");
    const OrtValue* value = list(values, count)[i];
    if (value == nullptr) refuse("the value of input '" + name + "' is null");
    inputs[name] = value->unpacked();
  }
  return inputs;
}

std::vector<Output> outputs_of(const char* const* names, OrtValue* const* values, size_t count) {
  std::vector<Output> outputs;
  for (size_t i = 0; i < count; ++i) {
    Output& output = outputs.emplace_back();
    output.name = &required(list(names, count)[i], "the name of an output");
    if (const OrtValue* buffer = list(values, count)[i])
      output = {output.name, buffer->storage.device(), *buffer};
  }
  return outputs;
}

void hand_over(std::vector<OrtValue> results, OrtValue** values) {
  for (OrtValue& result : results) {
    *values == nullptr ? void(*values = new OrtValue(std::move(result)))
                       : void(**values = std::move(result));
    ++values;
  }
}

/// Whether all outputs stay on the GPU as they are, where the stream's order is enough.
bool all_on_gpu(std::span<const Output> outputs) {
  return std::ranges::all_of(outputs, [](const Output& output) {
    return output.buffer ? takes_the_result(output) &&
                               (output.buffer->memory.is_pinned() || output.device != Device::cpu())
                         : output.device != Device::cpu();
  });
}

void bind(OrtIoBinding& binding, Output output) {
  const auto bound = std::ranges::find(binding.outputs, output.name, &Output::name);
  (bound == binding.outputs.end() ? binding.outputs.emplace_back() : *bound) = std::move(output);
  binding.results.clear();
}

}  // namespace

void api::Run(OrtSession& self, const OrtRunOptions* options, const char* const* input_names,
              const OrtValue* const* input_values, size_t input_count,
              const char* const* output_names, size_t output_count, OrtValue** output_values) {
  const std::vector<Output> outputs = outputs_of(output_names, output_values, output_count);
  const EnqueuedRun done = run(self, options, inputs_of(input_names, input_values, input_count),
                               outputs, all_on_gpu(outputs));
  hand_over(results_of(self.session, done.outputs(), outputs), output_values);
}

void api::RunAsync(OrtSession& self, const OrtRunOptions* options, const char* const* input_names,
                   const OrtValue* const* input_values, size_t input_count,
                   const char* const* output_names, size_t output_count, OrtValue** output_values,
                   RunCallback callback, void* parameter) {
  if (callback == nullptr) refuse("RunAsync was given no callback");
  const std::vector<Output> outputs = outputs_of(output_names, output_values, output_count);
  self.session.run_async(
      inputs_of(input_names, input_values, input_count), options_for(self, options, outputs),
      [=, session = self.session](const std::vector<Tensor>& all, std::exception_ptr error) {
        try {
          if (!error) hand_over(results_of(session, all, outputs), output_values);
        } catch (const std::exception&) {
          error = std::current_exception();
        }
        callback(parameter, output_values, error ? 0 : output_count,
                 error ? to_status(error) : nullptr);
      });
}

void api::CreateIoBinding(OrtSession& self, OrtIoBinding*& out) {
  out = new OrtIoBinding{self.session.device(), {}, {}, {}, {}};
}

// ONNX Runtime takes a host input to the GPU at once, and programs then reuse its memory.
void api::BindInput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  const Tensor tensor = value.unpacked();
  const bool moves = is_plain(tensor.dtype()) && tensor.device() == Device::cpu() &&
                     binding.device != Device::cpu();
  binding.inputs[name.chars] = moves ? copy_to(tensor, binding.device) : tensor;
}

void api::BindOutput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  bind(binding, {name.chars, value.storage.device(), value});
}

void api::BindOutputToDevice(OrtIoBinding& binding, Text name, const OrtMemoryInfo& memory) {
  bind(binding, {name.chars, memory.device(), std::nullopt});
}

void api::ClearBoundInputs(OrtIoBinding* binding) { binding->inputs.clear(); }

void api::ClearBoundOutputs(OrtIoBinding* binding) {
  binding->outputs.clear();
  binding->results.clear();
}

void api::RunWithBinding(OrtSession& self, const OrtRunOptions* options,
                         const OrtIoBinding& binding) {
  binding.results.clear();  // First, so that this run can reuse their memory.
  binding.pending.reset();
  EnqueuedRun done =
      run(self, options, binding.inputs, binding.outputs, all_on_gpu(binding.outputs));
  binding.results = results_of(self.session, std::move(done).outputs(), binding.outputs);
  binding.pending = std::move(done);  // NOLINT(bugprone-use-after-move): only the outputs are gone.
  if (!self.has_fixed_addresses) return;
  for (size_t i = 0; i < binding.outputs.size(); ++i)
    binding.outputs[i].buffer = binding.results[i];
}

void api::SynchronizeBoundInputs(OrtIoBinding& binding) { synchronize(binding.device); }

void api::SynchronizeBoundOutputs(OrtIoBinding& binding) {
  if (binding.pending) binding.pending->wait();
}

void api::GetBoundOutputNames(const OrtIoBinding& binding, OrtAllocator& allocator, char*& buffer,
                              size_t*& lengths, size_t& count) {
  count = binding.outputs.size();
  buffer = nullptr;
  lengths = nullptr;
  if (count == 0) return;
  std::string names;
  lengths = static_cast<size_t*>(allocate_with(allocator, count * sizeof(size_t)));
  for (size_t i = 0; i < count; ++i) {
    names += binding.outputs[i].name;
    lengths[i] = binding.outputs[i].name.size();
  }
  buffer = copy_with(allocator, names);
}

void api::GetBoundOutputValues(const OrtIoBinding& binding, OrtAllocator& allocator,
                               OrtValue**& values, size_t& count) {
  count = binding.outputs.size();
  values = count == 0 ? nullptr
                      : static_cast<OrtValue**>(allocate_with(allocator, count * sizeof(void*)));
  for (size_t i = 0; i < count; ++i) {
    values[i] = new OrtValue(i < binding.results.size()
                                 ? binding.results[i]
                                 : binding.outputs[i].buffer.value_or(OrtValue(Tensor::none())));
  }
}

}  // namespace headrace::ort

// Runs, with lists of values or with a binding.
#include <algorithm>

#include "api.h"

namespace headrace::ort {
namespace {

using Output = compat::IoBinding::Output;

bool is_set(const OrtRunOptions* options, std::string_view key) {
  if (options == nullptr) return false;
  const auto found = options->config.find(key);
  return found != options->config.end() && !found->second.empty() && found->second != "0";
}

void bind_buffer(OrtIoBinding& binding, const std::string& name, const OrtValue& buffer) {
  binding.buffers.erase(name);
  if (is_array(buffer.dtype)) binding.buffers.emplace(name, buffer);
  // The library gives each element a byte, so a packed buffer is filled after the run.
  if (buffer.is_packed()) {
    binding.tensors.bind_output(name, buffer.storage.device());
  } else {
    binding.tensors.bind_output_buffer(name, buffer.storage);
  }
}

/// `Run` and `RunAsync` bind their lists for one call.
OrtIoBinding bind_lists(std::span<const char* const> input_names,
                        std::span<const OrtValue* const> input_values,
                        std::span<const char* const> output_names,
                        std::span<OrtValue*> output_values) {
  if (output_names.empty()) refuse("no output was asked for");
  OrtIoBinding binding{compat::IoBinding({})};
  for (size_t i = 0; i < output_names.size(); ++i) {
    const std::string name = &required(output_names[i], "the name of an output");
    if (output_values[i] != nullptr) {
      bind_buffer(binding, name, *output_values[i]);
    } else if (!binding.buffers.contains(name)) {
      binding.tensors.bind_output(name, Device::cpu());
    }
  }
  for (size_t i = 0; i < input_names.size(); ++i) {
    const std::string name = &required(input_names[i], "the name of an input");
    if (input_values[i] == nullptr) refuse("the value of input '" + name + "' is null");
    binding.tensors.bind_input(name, input_values[i]->unpacked());
  }
  return binding;
}

OrtValue value_of(const OrtIoBinding& binding, const Output& output) {
  const auto buffer = binding.buffers.find(output.name);
  if (buffer != binding.buffers.end()) return buffer->second;
  return output.value ? OrtValue(*output.value) : OrtValue(Tensor::none());
}

/// Fills the list that `Run` was given, which may name an output twice.
template <class Names>
void hand_over(const OrtIoBinding& binding, const Names& names, OrtValue** values) {
  const std::span<const Output> outputs = binding.tensors.outputs();
  const bool has_repeats = outputs.size() != names.size();
  for (size_t i = 0; i < names.size(); ++i) {
    const Output& output =
        has_repeats ? *std::ranges::find(outputs, names[i], &Output::name) : outputs[i];
    if (values[i] == nullptr) {
      values[i] = new OrtValue(value_of(binding, output));
    } else {
      *values[i] = value_of(binding, output);
    }
  }
}

/// Whether the GPU writes every output by itself, so that the stream's order is enough.
bool all_on_gpu(const OrtIoBinding& binding) {
  return std::ranges::all_of(binding.tensors.outputs(), [&](const Output& output) {
    const auto buffer = binding.buffers.find(output.name);
    const bool is_pinned = buffer != binding.buffers.end() && buffer->second.memory.is_pinned();
    return output.device != Device::cpu() || is_pinned;
  });
}

RunOptions& begin_run(const OrtSession& self, const OrtRunOptions* given,
                      const OrtIoBinding& binding) {
  RunOptions& options = binding.tensors.begin_run(self.session);
  options.profile = self.started_ns != 0 ? self.profile.load() : nullptr;
  options.is_cancelled = nullptr;
  if (given != nullptr) options.is_cancelled = [flag = given->terminate] { return flag->load(); };
  return options;
}

void end_run(const Session& session, const OrtIoBinding& binding, EnqueuedRun run) {
  binding.tensors.end_run(session, std::move(run));
  for (const Output& output : binding.tensors.outputs()) {
    if (!output.value || !is_packed(output.value->dtype())) continue;
    binding.tensors.last_run().wait();  // The host packs the elements.
    const auto buffer = binding.buffers.find(output.name);
    if (buffer != binding.buffers.end()) {
      const OrtValue result(*output.value);
      if (result.dtype != buffer->second.dtype || result.shape != buffer->second.shape)
        refuse("the buffer for output '" + output.name + "' has another type or shape");
      copy(result.storage, buffer->second.storage);
    } else if (binding.tensors.options().fixes_addresses) {
      binding.buffers.emplace(output.name, OrtValue(*output.value));
    }
  }
}

}  // namespace

void api::Run(OrtSession& self, const OrtRunOptions* options, const char* const* input_names,
              const OrtValue* const* input_values, size_t input_count,
              const char* const* output_names, size_t output_count, OrtValue** output_values) {
  const auto names = list(output_names, output_count);
  const OrtIoBinding binding =
      bind_lists(list(input_names, input_count), list(input_values, input_count), names,
                 list(output_values, output_count));
  RunWithBinding(self, options, binding);
  hand_over(binding, names, output_values);
}

void api::RunAsync(OrtSession& self, const OrtRunOptions* options, const char* const* input_names,
                   const OrtValue* const* input_values, size_t input_count,
                   const char* const* output_names, size_t output_count, OrtValue** output_values,
                   RunCallback callback, void* parameter) {
  if (callback == nullptr) refuse("RunAsync was given no callback");
  const auto binding = std::make_shared<OrtIoBinding>(
      bind_lists(list(input_names, input_count), list(input_values, input_count),
                 list(output_names, output_count), list(output_values, output_count)));
  const std::vector<std::string> names(output_names, output_names + output_count);
  const auto finish = [=, session = self.session](std::vector<Tensor> results,
                                                  std::exception_ptr error) {
    try {
      if (!error) {
        end_run(session, *binding, EnqueuedRun(std::move(results), nullptr));
        hand_over(*binding, names, output_values);
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    callback(parameter, output_values, error ? 0 : output_count,
             error ? to_status(error) : nullptr);
  };
  self.session.run_async(binding->tensors.inputs(), begin_run(self, options, *binding), finish);
}

// ONNX Runtime takes a host input to the GPU at once, and programs then reuse its memory.
void api::CreateIoBinding(OrtSession& self, OrtIoBinding*& out) {
  out = new OrtIoBinding{compat::IoBinding(
      {.copies_inputs_to = self.session.device(), .fixes_addresses = self.fixes_addresses})};
}

void api::BindInput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  binding.tensors.bind_input(name.chars, value.unpacked());
}

void api::BindOutput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  bind_buffer(binding, name.chars, value);
}

void api::BindOutputToDevice(OrtIoBinding& binding, Text name, const OrtMemoryInfo& memory) {
  binding.tensors.bind_output(name.chars, memory.device());
  binding.buffers.erase(name.chars);
}

void api::ClearBoundInputs(OrtIoBinding* binding) { binding->tensors.clear_inputs(); }

void api::ClearBoundOutputs(OrtIoBinding* binding) {
  binding->tensors.clear_outputs();
  binding->buffers.clear();
}

void api::RunWithBinding(OrtSession& self, const OrtRunOptions* given,
                         const OrtIoBinding& binding) {
  const Session session = self.session;
  const RunOptions& options = begin_run(self, given, binding);
  const NamedTensors& inputs = binding.tensors.inputs();
  const bool returns_early =
      is_set(given, "disable_synchronize_execution_providers") && all_on_gpu(binding);
  EnqueuedRun run = returns_early ? session.enqueue(inputs, options)
                                  : EnqueuedRun(session.run(inputs, options), nullptr);
  if (is_set(given, "memory.enable_memory_arena_shrinkage")) session.release_arenas();
  end_run(session, binding, std::move(run));
}

void api::SynchronizeBoundInputs(OrtIoBinding& binding) {
  synchronize(binding.tensors.options().copies_inputs_to);
}

void api::SynchronizeBoundOutputs(OrtIoBinding& binding) { binding.tensors.last_run().wait(); }

void api::GetBoundOutputNames(const OrtIoBinding& binding, OrtAllocator& allocator, char*& buffer,
                              size_t*& lengths, size_t& count) {
  const std::span<const Output> outputs = binding.tensors.outputs();
  count = outputs.size();
  buffer = nullptr;
  lengths = nullptr;
  if (count == 0) return;
  std::string names;
  lengths = static_cast<size_t*>(allocate_with(allocator, count * sizeof(size_t)));
  for (size_t i = 0; i < count; ++i) {
    names += outputs[i].name;
    lengths[i] = outputs[i].name.size();
  }
  buffer = copy_with(allocator, names);
}

void api::GetBoundOutputValues(const OrtIoBinding& binding, OrtAllocator& allocator,
                               OrtValue**& values, size_t& count) {
  const std::span<const Output> outputs = binding.tensors.fetch_outputs();
  count = outputs.size();
  values = count == 0 ? nullptr
                      : static_cast<OrtValue**>(allocate_with(allocator, count * sizeof(void*)));
  for (size_t i = 0; i < count; ++i) values[i] = new OrtValue(value_of(binding, outputs[i]));
}

}  // namespace headrace::ort

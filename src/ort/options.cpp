// Options of sessions, providers and runs.
#include <algorithm>
#include <cctype>

#include "api.h"

namespace headrace::ort {
namespace {

std::string address_text(const void* address) {
  return std::to_string(reinterpret_cast<uintptr_t>(address));
}

compat::ConfigEntries with_stream(int device, int has_stream, const void* stream) {
  compat::ConfigEntries settings{{"device_id", std::to_string(device)}};
  if (has_stream != 0) {
    settings["has_user_compute_stream"] = "1";
    settings["user_compute_stream"] = address_text(stream);
  }
  return settings;
}

void update(std::string_view provider, compat::ConfigEntries& settings, const char* const* keys,
            const char* const* values, size_t count) {
  compat::ConfigEntries updated = settings;
  for (size_t i = 0; i < count; ++i)
    updated[&required(list(keys, count)[i], "a key")] =
        &required(list(values, count)[i], "a value");
  SessionOptions trial;
  compat::apply_provider(provider, updated, trial);
  settings = std::move(updated);
}

void update(std::string_view provider, compat::ConfigEntries& settings, Text key,
            const void* address) {
  const std::string value = address_text(address);
  const char* chars = value.c_str();
  update(provider, settings, &key.chars, &chars, 1);
  if (key.chars == std::string_view("user_compute_stream"))
    settings["has_user_compute_stream"] = "1";
}

void* address_in(const compat::ConfigEntries& settings, Text key) {
  const auto found = settings.find(key.chars);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer before.
  return found == settings.end() ? nullptr : reinterpret_cast<void*>(std::stoull(found->second));
}

char* as_text(compat::ConfigEntries settings, OrtAllocator& allocator) {
  settings.try_emplace("device_id", "0");
  std::string text;
  for (const auto& [key, value] : settings)
    text.append(text.empty() ? "" : ";").append(key + '=').append(value);
  return copy_with(allocator, text);
}

// The short names are spelled otherwise: "DML" for DmlExecutionProvider, and "WebGPU".
bool is_named(std::string_view provider, const std::string& name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return provider == name ||
         std::ranges::equal(provider, name + "ExecutionProvider", {}, lower, lower);
}

}  // namespace

// The first provider runs the whole model, but every one must be usable.
void append_provider(OrtSessionOptions& options, std::string_view name,
                     const compat::ConfigEntries& settings) {
  SessionOptions applied = options.options;
  compat::apply_provider(name, settings, applied);
  if (const std::string problem = device_problem(applied.device.value_or(Device::cpu()));
      !problem.empty())
    refuse(problem, ErrorKind::device);
  if (std::exchange(options.has_provider, true)) return;
  options.options = std::move(applied);
  options.fixes_addresses = compat::fixes_addresses(settings);
}

void append_early_tensorrt(OrtSessionOptions& options, const OrtTensorRTProviderOptions& given) {
  append_provider(options, compat::kTensorRtProvider,
                  with_stream(given.device_id, given.has_stream, given.stream));
}

void api::SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions& options,
                                                     const OrtCUDAProviderOptions& given) {
  compat::ConfigEntries settings = with_stream(given.device_id, given.has_stream, given.stream);
  settings["gpu_mem_limit"] = std::to_string(given.memory_limit);
  append_provider(options, compat::kCudaProvider, settings);
}

void api::SessionOptionsAppendExecutionProvider_TensorRT(OrtSessionOptions& options,
                                                         const OrtTensorRTProviderOptions& given) {
  compat::ConfigEntries settings = with_stream(given.device_id, given.has_stream, given.stream);
  settings["trt_fp16_enable"] = given.fp16 != 0 ? "1" : "0";
  if (given.cache != 0 && given.cache_path != nullptr) {
    settings["trt_engine_cache_enable"] = "1";
    settings["trt_engine_cache_path"] = given.cache_path;
  }
  append_provider(options, compat::kTensorRtProvider, settings);
}

void api::SessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions& options,
                                                     const OrtROCMProviderOptions& given) {
  append_provider(options, compat::kRocmProvider,
                  {{"device_id", std::to_string(given.device_id)},
                   {"gpu_mem_limit", std::to_string(given.memory_limit)}});
}

void api::SessionOptionsAppendExecutionProvider_MIGraphX(OrtSessionOptions& options,
                                                         const OrtMIGraphXProviderOptions& given) {
  append_provider(options, compat::kMiGraphXProvider,
                  {{"device_id", std::to_string(given.device_id)},
                   {"migraphx_fp16_enable", given.fp16 != 0 ? "1" : "0"}});
}

void api::SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions& options,
                                                        const OrtCUDAProviderOptionsV2& given) {
  append_provider(options, compat::kCudaProvider, given.settings);
}

void api::SessionOptionsAppendExecutionProvider_TensorRT_V2(
    OrtSessionOptions& options, const OrtTensorRTProviderOptionsV2& given) {
  append_provider(options, compat::kTensorRtProvider, given.settings);
}

void api::SessionOptionsAppendExecutionProvider(OrtSessionOptions& options, Text name,
                                                const char* const* keys, const char* const* values,
                                                size_t count) {
  for (const std::string_view provider : compat::all_providers()) {
    if (!is_named(provider, name.chars)) continue;
    compat::ConfigEntries settings;
    update(provider, settings, keys, values, count);
    return append_provider(options, provider, settings);
  }
  refuse(std::string("headrace has no provider named ") + name.chars, ErrorKind::unsupported);
}

void api::CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2*& out) {
  out = new OrtCUDAProviderOptionsV2;
}
void api::UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2& options, const char* const* keys,
                                    const char* const* values, size_t count) {
  update(compat::kCudaProvider, options.settings, keys, values, count);
}
void api::UpdateCUDAProviderOptionsWithValue(OrtCUDAProviderOptionsV2& options, Text key,
                                             void* value) {
  update(compat::kCudaProvider, options.settings, key, value);
}
void api::GetCUDAProviderOptionsByName(const OrtCUDAProviderOptionsV2& options, Text key,
                                       void*& out) {
  out = address_in(options.settings, key);
}
void api::GetCUDAProviderOptionsAsString(const OrtCUDAProviderOptionsV2& options,
                                         OrtAllocator& allocator, char*& out) {
  out = as_text(options.settings, allocator);
}

void api::CreateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2*& out) {
  out = new OrtTensorRTProviderOptionsV2;
}
void api::UpdateTensorRTProviderOptions(OrtTensorRTProviderOptionsV2& options,
                                        const char* const* keys, const char* const* values,
                                        size_t count) {
  update(compat::kTensorRtProvider, options.settings, keys, values, count);
}
void api::UpdateTensorRTProviderOptionsWithValue(OrtTensorRTProviderOptionsV2& options, Text key,
                                                 void* value) {
  update(compat::kTensorRtProvider, options.settings, key, value);
}
void api::GetTensorRTProviderOptionsByName(const OrtTensorRTProviderOptionsV2& options, Text key,
                                           void*& out) {
  out = address_in(options.settings, key);
}
void api::GetTensorRTProviderOptionsAsString(const OrtTensorRTProviderOptionsV2& options,
                                             OrtAllocator& allocator, char*& out) {
  out = as_text(options.settings, allocator);
}

void api::CreateSessionOptions(OrtSessionOptions*& out) { out = new OrtSessionOptions; }
void api::CloneSessionOptions(const OrtSessionOptions& options, OrtSessionOptions*& out) {
  out = new OrtSessionOptions(options);
}

void api::SetOptimizedModelFilePath(OrtSessionOptions& options, PathText path) {
  options.save_to = path.chars;
}
void api::EnableProfiling(OrtSessionOptions& options, PathText prefix) {
  options.profile_prefix = std::filesystem::path(prefix.chars).string();
}
void api::DisableProfiling(OrtSessionOptions& options) { options.profile_prefix.reset(); }
void api::SetSessionLogId(OrtSessionOptions& options, Text id) { options.logger.id = id.chars; }
void api::SetSessionLogSeverityLevel(OrtSessionOptions& options, int severity) {
  options.least_severity = severity < 0 ? std::nullopt : std::optional(severity);
}
void api::SetUserLoggingFunction(OrtSessionOptions& options, LogFunction function,
                                 void* parameter) {
  options.logger.function = function;
  options.logger.parameter = parameter;
}
void api::SetIntraOpNumThreads(OrtSessionOptions& options, int threads) {
  options.options.threads = std::max(threads, 0);
}
void api::DisablePerSessionThreads(OrtSessionOptions& options) { options.shares_threads = true; }
void api::SetDeterministicCompute(OrtSessionOptions& options, bool value) {
  options.options.deterministic = value;
}
void api::AddFreeDimensionOverrideByName(OrtSessionOptions& options, Text name, int64_t size) {
  options.options.fixed_sizes[name.chars] = size;
}

void api::AddInitializer(OrtSessionOptions& options, Text name, const OrtValue& value) {
  options.options.initializers[name.chars] = value.unpacked();
}

void api::AddExternalInitializers(OrtSessionOptions& options, const char* const* names,
                                  const OrtValue* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    AddInitializer(options, {&required(list(names, count)[i], "a name")},
                   required(list(values, count)[i], "a value"));
  }
}

void api::AddSessionConfigEntry(OrtSessionOptions& options, Text key, Text value) {
  options.config[key.chars] = value.chars;
}
void api::HasSessionConfigEntry(const OrtSessionOptions& options, Text key, int& out) {
  out = options.config.contains(key.chars) ? 1 : 0;
}
void api::GetSessionConfigEntry(const OrtSessionOptions& options, Text key, char* buffer,
                                size_t& size) {
  const auto found = options.config.find(key.chars);
  if (found == options.config.end()) refuse(std::string("there is no entry named ") + key.chars);
  write_text(found->second, buffer, size);
}
void api::GetSessionOptionsConfigEntries(const OrtSessionOptions& options, OrtKeyValuePairs*& out) {
  out = new OrtKeyValuePairs{options.config};
}

void api::CreateRunOptions(OrtRunOptions*& out) { out = new OrtRunOptions; }
void api::RunOptionsSetRunLogVerbosityLevel(OrtRunOptions& options, int level) {
  options.verbosity = level;
}
void api::RunOptionsSetRunLogSeverityLevel(OrtRunOptions& options, int level) {
  options.severity = level;
}
void api::RunOptionsSetRunTag(OrtRunOptions& options, const char* tag) {
  if (tag != nullptr) options.tag = tag;
}
void api::RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions& options, int& out) {
  out = options.verbosity;
}
void api::RunOptionsGetRunLogSeverityLevel(const OrtRunOptions& options, int& out) {
  out = options.severity;
}
void api::RunOptionsGetRunTag(const OrtRunOptions& options, const char*& out) {
  out = options.tag.c_str();
}
void api::RunOptionsSetTerminate(OrtRunOptions& options) { *options.terminate = true; }
void api::RunOptionsUnsetTerminate(OrtRunOptions& options) { *options.terminate = false; }
void api::AddRunConfigEntry(OrtRunOptions& options, Text key, Text value) {
  options.config[key.chars] = value.chars;
}
const char* api::GetRunConfigEntry(const OrtRunOptions* options, const char* key) {
  const auto found = options->config.find(key);
  return found == options->config.end() ? nullptr : found->second.c_str();
}

}  // namespace headrace::ort

#include "compat/providers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdint>

#include "headrace/system.h"

namespace headrace::compat {
namespace {

struct Provider {
  const char* name;
  Device::Kind kind;
};

constexpr std::array kProviders{
    Provider{kCudaProvider, Device::Kind::cuda},
    Provider{kTensorRtProvider, Device::Kind::cuda},
    Provider{kVulkanProvider, Device::Kind::vulkan},
    Provider{kDirectMlProvider, Device::Kind::vulkan},
    Provider{kMiGraphXProvider, Device::Kind::vulkan},
    Provider{kRocmProvider, Device::Kind::vulkan},
    Provider{kWebGpuProvider, Device::Kind::vulkan},
    Provider{kCpuProvider, Device::Kind::cpu},
};

// Each list has spaces around every name. The hints concern ONNX Runtime's allocator, cuDNN and
// TensorRT, on matters that headrace settles by itself.
struct OptionNames {
  std::string_view honoured;
  std::string_view hints;
};

constexpr OptionNames kCudaNames{
    " device_id use_tf32 user_compute_stream has_user_compute_stream gpu_mem_limit precision ",
    " arena_extend_strategy cudnn_conv1d_pad_to_nc1d cudnn_conv_algo_search"
    " cudnn_conv_use_max_workspace default_memory_arena_cfg do_copy_in_default_stream"
    " enable_cuda_graph enable_skip_layer_norm_strict_mode fuse_conv_bias gpu_external_alloc"
    " gpu_external_empty_cache gpu_external_free prefer_nhwc sdpa_kernel tunable_op_enable"
    " tunable_op_max_tuning_duration_ms tunable_op_tuning_enable use_arena"
    " use_ep_level_unified_stream "};
constexpr OptionNames kTensorRtNames{
    " device_id user_compute_stream has_user_compute_stream trt_fp16_enable trt_bf16_enable"
    " trt_engine_cache_enable trt_engine_cache_path ",
    " trt_auxiliary_streams trt_build_heuristics_enable trt_builder_optimization_level"
    " trt_context_memory_sharing_enable trt_cuda_graph_enable trt_detailed_build_log trt_dla_core"
    " trt_dla_enable trt_dump_ep_context_model trt_dump_subgraphs trt_engine_cache_prefix"
    " trt_engine_decryption_enable trt_engine_decryption_lib_path trt_engine_hw_compatible"
    " trt_ep_context_embed_mode trt_ep_context_file_path trt_external_data_bytestream"
    " trt_external_data_bytestream_size trt_extra_plugin_lib_paths"
    " trt_force_sequential_engine_build trt_force_timing_cache trt_int8_calibration_table_name"
    " trt_int8_enable trt_int8_use_native_calibration_table trt_layer_norm_fp32_fallback"
    " trt_load_user_initializer trt_max_partition_iterations trt_max_workspace_size"
    " trt_min_subgraph_size trt_onnx_bytestream trt_onnx_bytestream_size"
    " trt_onnx_model_folder_path trt_op_types_to_exclude trt_preview_features"
    " trt_profile_max_shapes trt_profile_min_shapes trt_profile_opt_shapes trt_sparsity_enable"
    " trt_tactic_sources trt_timing_cache_enable trt_timing_cache_path"
    " trt_weight_stripped_engine_enable "};

constexpr OptionNames kVulkanNames{
    " device_id deviceId gpu_mem_limit precision migraphx_fp16_enable migraphx_bf16_enable"
    " migraphx_mem_limit ",
    // One of CUDA's; then DirectML's, ROCm's, MIGraphX's and WebGPU's.
    " use_tf32 device_filter disable_metacommands enable_dynamic_graph_fusion enable_graph_capture"
    " performance_preference"
    " arena_extend_strategy do_copy_in_default_stream enable_hip_graph gpu_external_alloc"
    " gpu_external_empty_cache gpu_external_free has_user_compute_stream"
    " miopen_conv_exhaustive_search miopen_conv_use_max_workspace tunable_op_enable"
    " tunable_op_max_tuning_duration_ms tunable_op_tuning_enable user_compute_stream"
    " migraphx_arena_extend_strategy migraphx_exhaustive_tune migraphx_fp8_enable"
    " migraphx_int8_calibration_table_name migraphx_int8_enable"
    " migraphx_int8_use_native_calibration_table migraphx_model_cache_dir"
    " dawnBackendType defaultBufferCacheMode enableGraphCapture enableInt64 forceCpuNodeNames"
    " powerPreference preferredLayout preserveDevice queryResolveBufferCacheMode"
    " storageBufferCacheMode uniformBufferCacheMode validationMode "};

[[noreturn]] void refuse(const std::string& message) {
  throw Error(ErrorKind::invalid_argument, message);
}

Device::Kind kind_of(std::string_view provider) {
  for (const auto& [name, kind] : kProviders) {
    if (provider == name) return kind;
  }
  refuse("headrace has no provider named " + std::string(provider));
}

bool is_listed(const std::string& name, std::string_view list) {
  const bool is_one_word = name.find(' ') == std::string::npos;
  return is_one_word && list.find(' ' + name + ' ') != std::string_view::npos;
}

const OptionNames& names_of(std::string_view provider) {
  if (kind_of(provider) == Device::Kind::vulkan) return kVulkanNames;
  // Programs hand the CPU whatever they would have handed CUDA.
  return provider == kTensorRtProvider ? kTensorRtNames : kCudaNames;
}

void check_names(std::string_view provider, const ConfigEntries& settings) {
  for (const auto& [name, value] : settings) {
    if (has_option(provider, name)) continue;
    refuse(std::string(provider) + " has no option '" + name + "'; it takes" +
           std::string(names_of(provider).honoured) + "and ONNX Runtime's hints");
  }
}

class ConfigReader {
 public:
  explicit ConfigReader(const ConfigEntries& settings) : settings_(settings) {}

  std::string text(std::string_view name, std::string_view fallback) const {
    const auto found = settings_.find(name);
    return found == settings_.end() ? std::string(fallback) : found->second;
  }

  bool flag(const std::string& name, bool fallback) const {
    const std::string value = text(name, fallback ? "1" : "0");
    if (value == "1" || value == "true" || value == "True") return true;
    if (value == "0" || value == "false" || value == "False") return false;
    refuse(name + " is '" + value + "', but must be 0 or 1");
  }

  uint64_t number(const std::string& name, uint64_t most, const std::string& meaning) const {
    const std::string value = text(name, "0");
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error == std::errc() && *end == '\0' && number <= most) return number;
    refuse(name + " is " + value + ", but must be " + meaning);
  }

 private:
  const ConfigEntries& settings_;
};

DType precision_named(const std::string& name) {
  if (name == "fp32") return DType::f32;
  if (name == "fp16") return DType::f16;
  if (name == "bf16") return DType::bf16;
  refuse("precision is '" + name + "', but must be fp32, fp16 or bf16");
}

int device_number(const ConfigReader& read, const std::string& name) {
  return static_cast<int>(read.number(name, INT_MAX, "a GPU's number, from 0"));
}

void apply_vulkan(const ConfigEntries& settings, SessionOptions& options) {
  const ConfigReader read(settings);
  const auto either = [&](const char* usual, const char* other) {
    return settings.contains(other) ? other : usual;
  };
  options.device = Device::vulkan(device_number(read, either("device_id", "deviceId")));
  options.gpu_mem_limit =
      read.number(either("gpu_mem_limit", "migraphx_mem_limit"), SIZE_MAX, "a number of bytes");
  options.precision = precision_named(read.text("precision", "fp32"));
  if (read.flag("migraphx_bf16_enable", false)) options.precision = DType::bf16;
  if (read.flag("migraphx_fp16_enable", false)) options.precision = DType::f16;
}

}  // namespace

std::vector<const char*> all_providers() {
  std::vector<const char*> names(kProviders.size());
  std::ranges::transform(kProviders, names.begin(), &Provider::name);
  return names;
}

std::vector<const char*> available_providers() {
  const Device::Kind best = default_device().kind;
  std::vector<const char*> names;
  for (const auto& [name, kind] : kProviders) {
    if (kind == best || kind == Device::Kind::cpu) names.push_back(name);
  }
  return names;
}

const char* provider_of(Device device) {
  return std::ranges::find(kProviders, device.kind, &Provider::kind)->name;
}

bool has_option(std::string_view provider, const std::string& name) {
  const OptionNames& names = names_of(provider);
  return is_listed(name, names.honoured) || is_listed(name, names.hints);
}

void apply_provider(std::string_view provider, const ConfigEntries& settings,
                    SessionOptions& options) {
  check_names(provider, settings);
  if (provider == kCpuProvider) {
    options.device = Device::cpu();
    // float16 would be no faster there.
    if (ConfigReader(settings).text("precision", "") == "bf16") options.precision = DType::bf16;
    return;
  }
  if (kind_of(provider) == Device::Kind::vulkan) return apply_vulkan(settings, options);
  const ConfigReader read(settings);
  options.device = Device::cuda(device_number(read, "device_id"));
  options.use_tf32 = read.flag("use_tf32", true);
  options.gpu_mem_limit = read.number("gpu_mem_limit", SIZE_MAX, "a number of bytes");
  const uintptr_t stream = read.number("user_compute_stream", UINTPTR_MAX, "a stream's address");
  // With the flag and no address, the caller's stream is the legacy default one.
  if (stream != 0 || read.flag("has_user_compute_stream", false))
    options.stream = reinterpret_cast<Stream>(stream);  // NOLINT(performance-no-int-to-ptr)

  options.precision = precision_named(read.text("precision", "fp32"));
  if (read.flag("trt_bf16_enable", false)) options.precision = DType::bf16;
  if (read.flag("trt_fp16_enable", false)) options.precision = DType::f16;
  const std::string cache = read.text("trt_engine_cache_path", "");
  if (read.flag("trt_engine_cache_enable", false) && !cache.empty()) options.cache_folder = cache;
}

bool fixes_addresses(const ConfigEntries& settings) {
  const ConfigReader read(settings);
  constexpr std::array kNames{"enable_cuda_graph", "trt_cuda_graph_enable", "enable_hip_graph",
                              "enable_graph_capture", "enableGraphCapture"};
  return std::ranges::any_of(kNames, [&](const char* name) { return read.flag(name, false); });
}

void apply_session_config(const ConfigEntries& entries, SessionOptions& options) {
  const auto folder = entries.find("session.model_external_initializers_file_folder_path");
  if (folder != entries.end()) options.external_data_folder = folder->second;
  options.padding_mask = ConfigReader(entries).text("headrace.padding_mask", options.padding_mask);
}

}  // namespace headrace::compat

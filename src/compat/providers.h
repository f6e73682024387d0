// ONNX Runtime's execution providers and settings as headrace's options, for both of the faces that
// stand in for it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/session.h"

namespace headrace::compat {

using ConfigEntries = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kCpuProvider = "CPUExecutionProvider";
inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";
inline constexpr const char* kTensorRtProvider = "TensorrtExecutionProvider";
inline constexpr const char* kVulkanProvider = "VulkanExecutionProvider";
// Vulkan serves these too.
inline constexpr const char* kDirectMlProvider = "DmlExecutionProvider";
inline constexpr const char* kMiGraphXProvider = "MIGraphXExecutionProvider";
inline constexpr const char* kRocmProvider = "ROCMExecutionProvider";
inline constexpr const char* kWebGpuProvider = "WebGpuExecutionProvider";

/// The fastest first.
std::vector<const char*> all_providers();

/// Those of the device that a session takes by default, and the CPU's.
std::vector<const char*> available_providers();

/// The provider that is named after the device's kind.
const char* provider_of(Device device);

/// Sets the device and all else that `settings` say, for one of `all_providers`. Throws for a
/// setting that ONNX Runtime does not have either.
void apply_provider(std::string_view provider, const ConfigEntries& settings,
                    SessionOptions& options);

/// Whether ONNX Runtime or headrace defines this option for one of `all_providers`.
bool has_option(std::string_view provider, const std::string& name);

/// Whether the settings ask for captured graphs, under which bound outputs must keep their
/// addresses.
bool fixes_addresses(const ConfigEntries& settings);

/// The entries of `add_session_config_entry`. ONNX Runtime accepts any, and so does this.
void apply_session_config(const ConfigEntries& entries, SessionOptions& options);

}  // namespace headrace::compat

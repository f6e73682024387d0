// ONNX Runtime's execution providers and settings as headrace's options, for both of the faces that
// stand in for it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "headrace/session.h"

namespace headrace::compat {

using ConfigEntries = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kCpuProvider = "CPUExecutionProvider";
inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";
inline constexpr const char* kTensorRtProvider = "TensorrtExecutionProvider";

/// Sets the device and all else that `settings` say, for one of those three providers. Throws for a
/// setting that ONNX Runtime does not have either.
void apply_provider(std::string_view provider, const ConfigEntries& settings,
                    SessionOptions& options);

/// Whether ONNX Runtime or headrace defines this option for one of those three providers.
bool has_option(std::string_view provider, const std::string& name);

/// Whether the settings ask for CUDA graphs, under which bound outputs must keep their addresses.
bool fixes_addresses(const ConfigEntries& settings);

/// The entries of `add_session_config_entry`. ONNX Runtime accepts any, and so does this.
void apply_session_config(const ConfigEntries& entries, SessionOptions& options);

}  // namespace headrace::compat

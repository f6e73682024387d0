#pragma once

#include <string>

#include "headrace/profile.h"

namespace headrace::compat {

/// A profile in the form that ONNX Runtime writes and its tools read, which Perfetto opens too.
/// A fused step counts as its chief ONNX node.
std::string onnxruntime_trace(const Profile& profile);

}  // namespace headrace::compat

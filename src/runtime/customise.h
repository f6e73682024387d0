// What a caller's options change in a model.
#pragma once

#include <filesystem>
#include <string_view>

#include "headrace/session.h"
#include "lower/lower.h"

namespace headrace::runtime {

/// The model with the caller's initializers and fixed sizes.
onnx::Model read_model(const std::filesystem::path& path, const SessionOptions& options);
onnx::Model read_model(std::string_view bytes, const SessionOptions& options);

std::vector<lower::ExtraOperator> extra_operators(const SessionOptions& options, Device device);

}  // namespace headrace::runtime

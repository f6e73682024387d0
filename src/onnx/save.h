#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "onnx/external_files.h"

namespace headrace::onnx {

/// Writes `model` to `target`, and gathers its external data from `folder` into `data_file` beside
/// that. Neither file is replaced until both are written.
void save(std::string_view model, const std::optional<DataFolder>& folder,
          const std::filesystem::path& target, const std::filesystem::path& data_file);

}  // namespace headrace::onnx

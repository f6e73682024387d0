#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <variant>

#include "headrace/error.h"

namespace headrace {

/// A model's file, or its bytes.
using ModelFileOrBytes = std::variant<std::filesystem::path, std::span<const std::byte>>;

struct SaveOptions {
  /// Where the source's external data lies. Unset: beside its file.
  std::optional<std::filesystem::path> external_data_folder = std::nullopt;
  /// The file beside the copy that takes all external data. Empty: the copy's name and ".data".
  std::filesystem::path data_file = {};
};

/// Writes a copy of a model that loads from where it lies, whatever becomes of the source.
HEADRACE_API void save_model(const ModelFileOrBytes& source, const std::filesystem::path& target,
                             const SaveOptions& options = {});

}  // namespace headrace

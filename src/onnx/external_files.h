#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace headrace::onnx {

/// Where a model's external data may lie.
class DataFolder {
 public:
  /// `model_file` is empty for a model that was given as bytes.
  DataFolder(const std::filesystem::path& folder, const std::filesystem::path& model_file);

  /// The file at `location`, without links. Throws if it lies elsewhere.
  std::filesystem::path locate(std::string_view tensor, std::string_view location) const;

 private:
  bool admits(const std::filesystem::path& real_file) const;

  std::filesystem::path folder_;
  std::optional<std::filesystem::path> link_target_;  ///< If the model's file is a link.
};

/// Whether the bytes are what Git leaves in place of a large file that was not fetched.
inline bool is_lfs_pointer(std::string_view bytes) {
  return bytes.starts_with("version https://git-lfs");
}

}  // namespace headrace::onnx

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace headrace::server {

/// Digests of the names, sizes and times of a model's files, which change when they do.
struct Stamps {
  uint64_t shared = 0;  ///< Of all outside the version folders.
  std::map<int64_t, uint64_t> versions;

  bool operator==(const Stamps&) const = default;
};

/// `path` is a model's folder, or an ONNX file, which counts as version 1.
Stamps read_stamps(const std::filesystem::path& path);

/// Of config.pbtxt and each model.py alone, since a model that loads may write other files.
uint64_t read_code_stamp(const std::filesystem::path& path);

/// Refuses a name that is not one plain component of a path.
void check_model_name(const std::string& name);

/// The names of the models in a repository's folder.
std::vector<std::string> list_models(const std::filesystem::path& repository);

}  // namespace headrace::server

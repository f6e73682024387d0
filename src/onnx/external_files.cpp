#include "onnx/external_files.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "base/os/paths.h"

namespace headrace::onnx {
namespace {

namespace fs = std::filesystem;

/// The path as it is if it leads nowhere, so that opening it gives the reason.
fs::path without_links(const fs::path& path) {
  std::error_code error;
  const fs::path real = os::real_path(path, error);
  return error ? path : real;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

bool is_digest(std::string_view name) {
  constexpr size_t kShortest = 40;
  return name.size() >= kShortest &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Hugging Face's cache keeps a file at `KIND--NAME/blobs/DIGEST` or at `blobs/XX/DIGEST`.
std::optional<fs::path> cache_holding(const fs::path& file) {
  const fs::path folder = file.parent_path(), above = folder.parent_path();
  const bool is_own =
      folder.filename() == "blobs" && above.filename().string().find("--") != std::string::npos;
  if (!is_digest(file.filename().string()) || !(is_own || above.filename() == "blobs")) return {};
  return above.parent_path();
}

}  // namespace

DataFolder::DataFolder(const fs::path& folder, const fs::path& model_file)
    : folder_(folder.empty() ? "." : folder) {
  if (os::is_link(model_file)) link_target_ = without_links(model_file);
}

fs::path DataFolder::locate(std::string_view tensor, std::string_view location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string_view::npos) {
    fail(ErrorKind::invalid_model, "tensor '{}' has its data at '{}', outside the model's folder",
         tensor, location);
  }
  std::error_code error;
  fs::path real = os::real_path(folder_ / relative, error);
  if (error) {
    fail(ErrorKind::no_such_file, "cannot read '{}': {}", (folder_ / relative).string(),
         error.message());
  }
  if (admits(real)) return real;
  fail(ErrorKind::invalid_model,
       "tensor '{}' has its data at '{}', which a link leads outside the model's folder, to '{}'; "
       "if that is meant, put the file itself in the folder",
       tensor, location, real.string());
}

// People link a model and its data into a repository, and Hugging Face's cache links both too.
bool DataFolder::admits(const fs::path& real_file) const {
  if (is_within(real_file, without_links(folder_))) return true;
  if (!link_target_) return false;
  const std::optional<fs::path> cache = cache_holding(*link_target_);
  return real_file.parent_path() == link_target_->parent_path() ||
         (cache && cache == cache_holding(real_file));
}

}  // namespace headrace::onnx

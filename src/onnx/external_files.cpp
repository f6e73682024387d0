#include "onnx/external_files.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"

namespace headrace::onnx {
namespace {

namespace fs = std::filesystem;

/// The path as it is if it leads nowhere, so that opening it gives the reason.
fs::path without_links(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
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

}  // namespace

DataFolder::DataFolder(const fs::path& folder, const fs::path& model_file)
    : folder_(folder.empty() ? "." : folder) {
  std::error_code missing;
  if (fs::is_symlink(model_file, missing))
    link_target_folder_ = without_links(model_file).parent_path();
}

fs::path DataFolder::locate(std::string_view tensor, std::string_view location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string_view::npos) {
    fail(ErrorKind::invalid_model, "tensor '{}' has its data at '{}', outside the model's folder",
         tensor, location);
  }
  std::error_code error;
  fs::path real = fs::canonical(folder_ / relative, error);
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

// People link a model and its data into a repository, and Hugging Face's cache links each to a file
// named by its digest. Only someone who knows such a file can name it.
bool DataFolder::admits(const fs::path& real_file) const {
  if (is_within(real_file, without_links(folder_))) return true;
  return link_target_folder_ && (real_file.parent_path() == *link_target_folder_ ||
                                 is_digest(real_file.filename().native()));
}

}  // namespace headrace::onnx

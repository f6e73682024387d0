#include "repository/model_folder.h"

#include <functional>
#include <system_error>

#include "base/os/file.h"
#include "encoding/utf8.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;

/// Something that vanishes meanwhile is passed over: the next look will differ from this one.
uint64_t stamp_of(const fs::path& path, int depth = 0) {
  constexpr int kDeepest = 8;  // Links may form a loop.
  if (path.filename() == "__pycache__") return 0;
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    const std::optional<std::string> stamp = os::change_stamp(path);
    return stamp ? std::hash<std::string>()(text("{} {}", path.string(), *stamp)) : 0;
  }
  uint64_t sum = 0;
  for (fs::directory_iterator it(path, error); depth < kDeepest && it != end(it);
       it.increment(error)) {
    sum += stamp_of(it->path(), depth + 1);
  }
  return sum;
}

}  // namespace

Stamps read_stamps(const fs::path& path) {
  Stamps stamps;
  std::error_code error;
  if (!fs::is_directory(path, error)) return {0, {{1, stamp_of(path)}}};
  for (fs::directory_iterator it(path, error); it != end(it); it.increment(error)) {
    const std::string name = it->path().filename().string();
    const int64_t version = parse_number<int64_t>(name).value_or(-1);
    if (version >= 0 && name == std::to_string(version) && it->is_directory(error)) {
      stamps.versions[version] = stamp_of(it->path());
    } else if (!name.starts_with('.')) {
      stamps.shared += stamp_of(it->path());
    }
  }
  return stamps;
}

uint64_t read_code_stamp(const fs::path& path) {
  uint64_t sum = stamp_of(path / "config.pbtxt");
  std::error_code error;
  for (fs::directory_iterator it(path, error); it != end(it); it.increment(error)) {
    if (parse_number<int64_t>(it->path().filename().string()))
      sum += stamp_of(it->path() / "model.py");
  }
  return sum;
}

void check_model_name(const std::string& name) {
  constexpr size_t kLongest = 255;
  if (name.empty() || name.size() > kLongest || name.starts_with('.') || !is_utf8(name) ||
      name.find('\0') != std::string::npos || fs::path(name).filename().string() != name) {
    reject("{} cannot be a model's name, which is that of a folder in the repository", quote(name));
  }
}

std::vector<std::string> list_models(const fs::path& repository) {
  std::vector<std::string> names;
  std::error_code error, ignored;
  for (fs::directory_iterator it(repository, error); it != end(it); it.increment(error)) {
    std::string name = it->path().filename().string();
    if (!name.starts_with('.') && name != "lost+found" && it->is_directory(ignored)) {
      names.push_back(std::move(name));
    }
  }
  if (error) {
    reject("cannot read the model repository {}: {}", quote(repository.string()), error.message());
  }
  return names;
}

}  // namespace headrace::server

#include "support/files.h"

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/os/error.h"
#include "base/os/file.h"
#include "base/os/private_files.h"
#include "headrace/error.h"
#include "support/failure.h"

namespace headrace::server {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  try {
    return os::File(path).read_all();
  } catch (const Error& error) {
    reject("{}", error.what());
  }
}

std::string read_text_file(const fs::path& path) {
  std::string bytes = read_file(path);
  if (bytes.find('\0') != std::string::npos)
    reject("{} is not text in UTF-8", quote(path.string()));
  if (bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
  if (bytes.find('\n') == std::string::npos) std::ranges::replace(bytes, '\r', '\n');
  std::erase(bytes, '\r');
  return bytes;
}

fs::path path_within(const fs::path& folder, std::string_view name) {
  const fs::path relative(name);
  if (relative.empty() || relative.has_root_path() || name.find('\0') != std::string_view::npos ||
      std::ranges::find(relative, "..") != relative.end()) {
    reject("the file name {} does not stay within the model's folder", quote(name));
  }
  return folder / relative;
}

TemporaryFolder::TemporaryFolder() {
  const fs::path parent = fs::temp_directory_path();
  const auto made = os::make_unique_folder(parent / "headrace-");
  if (!made)
    refuse(Status::internal, "cannot make a folder in {}: {}", quote(parent.string()),
           os::last_error());
  path_ = *made;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void TemporaryFolder::write(std::string_view name, std::string_view bytes) const {
  const fs::path path = path_within(path_, name);
  std::error_code shown_by_the_write;
  fs::create_directories(path.parent_path(), shown_by_the_write);
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    reject("cannot store the file {}: {}", quote(name), os::last_error());
  }
}

}  // namespace headrace::server

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace headrace::server {

std::string read_file(const std::filesystem::path& path);

/// Without a byte-order mark or carriage returns.
std::string read_text_file(const std::filesystem::path& path);

/// `folder / name`, where a name that would lead out of the folder is refused.
std::filesystem::path path_within(const std::filesystem::path& folder, std::string_view name);

/// A private folder that goes with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  void write(std::string_view name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace headrace::server

#include "base/os/paths.h"

#include <cerrno>

#include "base/os/process.h"
#include "base/os/windows/win32.h"

namespace headrace::os {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path, std::error_code& error) {
  error.clear();
  if (const Handle file = open_existing(path, 0)) {
    const std::wstring real = text_from([&](wchar_t* text, DWORD size) {
      return GetFinalPathNameByHandleW(file.get(), text, size, FILE_NAME_NORMALIZED);
    });
    if (!real.empty()) return plain_path(real);
    set_errno_from_windows();
  }
  error.assign(errno, std::generic_category());
  return {};
}

bool is_link(const fs::path& path) {
  const Handle file = open_existing(path, FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT);
  FILE_ATTRIBUTE_TAG_INFO kind{};
  if (file) GetFileInformationByHandleEx(file.get(), FileAttributeTagInfo, &kind, sizeof kind);
  return kind.ReparseTag == IO_REPARSE_TAG_SYMLINK;
}

fs::path user_cache_folder() { return environment_variable("LOCALAPPDATA").value_or(""); }

}  // namespace headrace::os

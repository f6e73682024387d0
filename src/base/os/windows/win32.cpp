#include "base/os/windows/win32.h"

#include <array>
#include <cerrno>
#include <system_error>

namespace headrace::os {
namespace {

constexpr std::wstring_view kVerbatim = LR"(\\?\)", kVerbatimShare = LR"(\\?\UNC\)";
constexpr std::wstring_view kDevice = LR"(\\.\)", kShare = LR"(\\)";

}  // namespace

Handle open_existing(const std::filesystem::path& path, DWORD access, DWORD flags) {
  Handle file = own(CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                                flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr));
  if (!file) set_errno_from_windows();
  return file;
}

void set_errno_from_windows() {
  const DWORD error = GetLastError();
  const auto condition = std::system_category().default_error_condition(static_cast<int>(error));
  errno = condition.category() == std::generic_category() ? condition.value() : EIO;
  if (error == ERROR_INVALID_NAME || error == ERROR_PATH_NOT_FOUND) errno = ENOENT;
}

std::string message_for(DWORD error) {
  std::array<wchar_t, 512> text{};
  const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                      nullptr, error, 0, text.data(), text.size(), nullptr);
  const std::string message = narrow({text.data(), length});
  return message.substr(0, message.find_last_not_of(".\r\n") + 1) + " (error " +
         std::to_string(error) + ')';
}

std::wstring widen(std::string_view utf8) {
  const int size = static_cast<int>(utf8.size());
  std::wstring text(size, L'\0');
  text.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, text.data(), size));
  return text;
}

std::string narrow(std::wstring_view text) {
  constexpr int kMostBytesPerUnit = 3;
  const int size = static_cast<int>(text.size()), room = kMostBytesPerUnit * size;
  std::string utf8(room, '\0');
  utf8.resize(
      WideCharToMultiByte(CP_UTF8, 0, text.data(), size, utf8.data(), room, nullptr, nullptr));
  return utf8;
}

std::wstring long_path(const wchar_t* path) {
  constexpr size_t kLongestFolder = MAX_PATH - 12;  // Which leaves room for a name of 8.3.
  const std::wstring full = text_from(
      [path](wchar_t* text, DWORD size) { return GetFullPathNameW(path, size, text, nullptr); });
  if (full.size() < kLongestFolder) return path;
  if (full.starts_with(kVerbatim) || full.starts_with(kDevice)) return full;
  if (full.starts_with(kShare)) return std::wstring(kVerbatimShare) + full.substr(kShare.size());
  return std::wstring(kVerbatim) + full;
}

std::filesystem::path plain_path(std::wstring_view path) {
  if (path.starts_with(kVerbatimShare))
    return std::wstring(kShare).append(path.substr(kVerbatimShare.size()));
  return path.starts_with(kVerbatim) ? path.substr(kVerbatim.size()) : path;
}

}  // namespace headrace::os

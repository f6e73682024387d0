// What the files of this folder share.
#pragma once

#include <windows.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace headrace::os {

struct HandleCloser {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, HandleCloser>;

/// Null for either of the values by which Windows reports a failure.
inline Handle own(HANDLE handle) {
  return Handle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// Opens a file or folder, and keeps nobody from writing or deleting it. If that fails,
/// `last_error` says why.
Handle open_existing(const std::filesystem::path& path, DWORD access, DWORD flags = 0);

/// Has `last_error` tell of the last call of Windows.
void set_errno_from_windows();

std::string message_for(DWORD error);

std::wstring widen(std::string_view utf8);
std::string narrow(std::wstring_view text);

/// The path in a form that may be longer than `MAX_PATH`, whatever the program's manifest says.
std::wstring long_path(const wchar_t* path);
/// The usual spelling of such a form, which is the one that `std::filesystem` can take apart.
std::filesystem::path plain_path(std::wstring_view path);

/// For the functions that fill a buffer and return the text's length, or else at least its size.
template <class Fill>
std::wstring text_from(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');; text.resize(2 * text.size())) {
    const size_t length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.erase(length);
  }
}

}  // namespace headrace::os

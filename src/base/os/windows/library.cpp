#include "base/os/library.h"

#include <ranges>
#include <vector>

#include "base/os/process.h"
#include "base/os/windows/win32.h"
#include "headrace/error.h"

namespace headrace::os {

namespace fs = std::filesystem;

namespace {

/// The program's folder, the system's, and those of PATH. Unlike Windows's own search it leaves
/// out the current folder, which may hold anyone's files.
std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders{executable_path().parent_path(), text_from(GetSystemDirectoryW)};
  const std::string listed = environment_variable("PATH").value_or("");
  for (const auto item : std::views::split(listed, ';')) {
    fs::path folder(std::string(item.begin(), item.end()));
    if (folder.is_absolute()) folders.push_back(std::move(folder));
  }
  return folders;
}

bool is_there(const fs::path& path) {
  return GetFileAttributesW(path.c_str()) != INVALID_FILE_ATTRIBUTES;
}

std::optional<fs::path> locate(const fs::path& path) {
  if (path.has_parent_path())
    return is_there(path) ? std::optional(fs::absolute(path).make_preferred()) : std::nullopt;
  for (const fs::path& folder : search_folders()) {
    if (is_there(folder / path)) return (folder / path).make_preferred();
  }
  return std::nullopt;
}

fs::path file_of(HMODULE module) {
  return plain_path(text_from(
      [module](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); }));
}

}  // namespace

Library Library::open(const fs::path& path) {
  Failure failure;
  if (const std::optional<Library> library = try_open(path, &failure)) return *library;
  throw Error(ErrorKind::no_such_file, failure.reason);
}

std::optional<Library> Library::try_open(const fs::path& path, Failure* failure) {
  if (const auto loaded = path.has_parent_path() ? std::nullopt : if_loaded(path)) return loaded;
  const std::optional<fs::path> file = locate(path);
  if (!file) {
    if (failure != nullptr) *failure = {path.string() + ": there is no such file", true};
    return std::nullopt;
  }
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a damaged file opens a dialog.
  // What it needs in turn is looked for beside it first.
  HMODULE module =
      LoadLibraryExW(long_path(file->c_str()).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  if (module != nullptr) {
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                       reinterpret_cast<LPCWSTR>(module), &module);
    return Library(module);
  }
  const std::string reason =
      error == ERROR_MOD_NOT_FOUND ? "a library that it needs was not found" : message_for(error);
  if (failure != nullptr) *failure = {file->string() + ": " + reason, false};
  return std::nullopt;
}

std::optional<Library> Library::if_loaded(const fs::path& name) {
  HMODULE module = nullptr;
  if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, name.c_str(), &module) == 0)
    return std::nullopt;
  return Library(module);
}

// No library's symbols are global here.
Library Library::global_scope() { return Library(nullptr); }

void* Library::symbol(const char* name) const {
  HMODULE module = handle_ != nullptr ? static_cast<HMODULE>(handle_) : GetModuleHandleW(nullptr);
  return reinterpret_cast<void*>(GetProcAddress(module, name));
}

fs::path Library::path() const {
  return handle_ != nullptr ? file_of(static_cast<HMODULE>(handle_)) : fs::path();
}

fs::path path_of_address(const void* address) {
  constexpr DWORD kFlags =
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE module = nullptr;
  if (GetModuleHandleExW(kFlags, static_cast<LPCWSTR>(address), &module) == 0) return {};
  return file_of(module);
}

fs::path executable_path() { return file_of(nullptr); }

}  // namespace headrace::os

// Mends MinGW's standard library, which is linked into each binary: its paths end at 260
// characters, its narrow paths are not UTF-8, and its steady clock is the wall clock.
// CMakeLists.txt has the linker send each call of NAME to the __wrap_NAME that is here.
#include <dirent.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cwchar>

#include "base/os/windows/win32.h"

using namespace headrace::os;

namespace {

template <auto& kFunction>
struct WithLongPath;

template <class Result, class... Rest, Result (*&kFunction)(const wchar_t*, Rest...)>
struct WithLongPath<kFunction> {
  static Result call(const wchar_t* path, Rest... rest) {
    std::wstring full = long_path(path);
    const Result result = kFunction(full.c_str(), rest...);
    const DWORD error = GetLastError();  // Freeing may change it.
    full = std::wstring();
    SetLastError(error);
    return result;
  }
};

/// Stands behind a `_WDIR*`.
struct Listing {
  HANDLE search;
  WIN32_FIND_DATAW found;
  bool has_started;
  _wdirent entry;
};

}  // namespace

// An imported function is called through a pointer named __imp_NAME.
#define WITH_LONG_PATH(name, ...)                             \
  extern std::add_pointer_t<__VA_ARGS__> __real___imp_##name; \
  auto* __wrap___imp_##name = WithLongPath<__real___imp_##name>::call;

extern "C" {

WITH_LONG_PATH(CreateDirectoryW, decltype(CreateDirectoryW))
WITH_LONG_PATH(CreateFileW, decltype(CreateFileW))
WITH_LONG_PATH(DeleteFileW, decltype(DeleteFileW))
WITH_LONG_PATH(GetFileAttributesW, decltype(GetFileAttributesW))
WITH_LONG_PATH(RemoveDirectoryW, decltype(RemoveDirectoryW))
WITH_LONG_PATH(_wchmod, int(const wchar_t*, int))
WITH_LONG_PATH(_wfopen, std::FILE*(const wchar_t*, const wchar_t*))
WITH_LONG_PATH(_wmkdir, int(const wchar_t*))
WITH_LONG_PATH(_wopen, int(const wchar_t*, int, int))
WITH_LONG_PATH(_wstat64, int(const wchar_t*, struct _stat64*))

extern decltype(&MoveFileExW) __real___imp_MoveFileExW;
decltype(&MoveFileExW) __wrap___imp_MoveFileExW = [](LPCWSTR from, LPCWSTR to, DWORD flags) {
  return WithLongPath<__real___imp_MoveFileExW>::call(from, long_path(to).c_str(), flags);
};

std::FILE* __wrap_fopen(const char* path, const char* mode) {
  return __wrap___imp__wfopen(widen(path).c_str(), widen(mode).c_str());
}

std::FILE* __wrap_fopen64(const char* path, const char* mode) { return __wrap_fopen(path, mode); }

_WDIR* __wrap__wopendir(const wchar_t* folder) {
  auto listing = std::make_unique<Listing>();
  const std::filesystem::path pattern = *folder == 0 ? "" : std::filesystem::path(folder) / "*";
  listing->search = FindFirstFileW(long_path(pattern.c_str()).c_str(), &listing->found);
  if (listing->search != INVALID_HANDLE_VALUE) return reinterpret_cast<_WDIR*>(listing.release());
  set_errno_from_windows();
  // INVALID_FILE_ATTRIBUTES has the folder's bit too.
  if ((GetFileAttributesW(folder) & FILE_ATTRIBUTE_DIRECTORY) == 0) errno = ENOTDIR;
  return nullptr;
}

_wdirent* __wrap__wreaddir(_WDIR* folder) {
  Listing& listing = *reinterpret_cast<Listing*>(folder);
  if (listing.has_started && FindNextFileW(listing.search, &listing.found) == 0) {
    if (GetLastError() != ERROR_NO_MORE_FILES) set_errno_from_windows();
    return nullptr;
  }
  listing.has_started = true;
  wcscpy_s(listing.entry.d_name, listing.found.cFileName);
  return &listing.entry;
}

int __wrap__wclosedir(_WDIR* folder) {
  const std::unique_ptr<Listing> listing(reinterpret_cast<Listing*>(folder));
  return FindClose(listing->search) != 0 ? 0 : -1;
}

// std::chrono::steady_clock::now
std::chrono::steady_clock::time_point __wrap__ZNSt6chrono3_V212steady_clock3nowEv() noexcept {
  constexpr int64_t kPerSecond = 1'000'000'000;
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  const auto [seconds, rest] = std::lldiv(ticks.QuadPart, rate.QuadPart);
  return std::chrono::steady_clock::time_point(
      std::chrono::nanoseconds(seconds * kPerSecond + rest * kPerSecond / rate.QuadPart));
}

}  // extern "C"

#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace headrace::os {

/// A shared library that is opened at run time. It is never unloaded, since its code may be running
/// on another thread, or be called as the process exits.
class Library {
 public:
  struct Failure {
    std::string reason;      ///< In the loader's words.
    bool is_absent = false;  ///< There is no such file, as opposed to one that does not load.
  };

  /// A path without a folder is left to the loader's search. Throws `ErrorKind::no_such_file` with
  /// the loader's reason.
  static Library open(const std::filesystem::path& path);
  static std::optional<Library> try_open(const std::filesystem::path& path,
                                         Failure* failure = nullptr);

  /// The library of this name, if the process has loaded it already.
  static std::optional<Library> if_loaded(const std::filesystem::path& name);

  /// Stands for the program and every library whose symbols are global. It has no path.
  static Library global_scope();

  /// Null if there is none.
  void* symbol(const char* name) const;

  template <class FunctionPointer>
  FunctionPointer function(const char* name) const {
    return reinterpret_cast<FunctionPointer>(symbol(name));
  }

  /// Where the loader found it; empty if that is unknown.
  std::filesystem::path path() const;

  void* native_handle() const { return handle_; }

 private:
  explicit Library(void* handle) : handle_(handle) {}

  void* handle_;
};

/// The file of the library or program that holds `address`; empty if there is none.
std::filesystem::path path_of_address(const void* address);

}  // namespace headrace::os

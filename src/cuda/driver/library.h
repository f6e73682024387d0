#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include "base/os/library.h"

namespace headrace::cuda {

/// A shared library that is opened at run time and never closed.
class Library {
 public:
  /// The first of `names` that the process has already loaded; else one in NVIDIA's Python wheels,
  /// on the loader's path, or in a CUDA installation. Throws if the only ones there cannot be
  /// loaded. Copies that `suits` declines are passed over.
  static std::optional<Library> find(std::span<const std::string> names,
                                     const std::function<bool(const Library&)>& suits = {});

  /// Sets `function`, or throws if the library is too old to have it.
  template <class Function>
  void bind(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(symbol(name));
  }

  const std::filesystem::path& path() const { return path_; }

  /// Loads the files beside this one whose names start with `prefix`, which it will ask for by
  /// name.
  void load_companions(std::string_view prefix) const;

 private:
  explicit Library(os::Library library) : library_(library), path_(library.path()) {}
  void* symbol(const char* name) const;

  os::Library library_;
  std::filesystem::path path_;
};

// CUDA's headers rename functions to their current versions, so the name is expanded first.
#define HEADRACE_QUOTE(name) #name
#define HEADRACE_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define HEADRACE_BIND_FUNCTION(name) library.bind(name, HEADRACE_QUOTE(name));

}  // namespace headrace::cuda

#pragma once

#include <array>
#include <string>

namespace headrace::os {

/// What this system calls the files and folders that headrace looks for.
struct Names {
  char list_separator;  ///< In variables such as PATH.
  const char* python;

  const char* ort_library;
  const char* operator_loader;
  const char* audit_module;  ///< Null where the loader cannot be made to swap a library.

  const char* cuda_driver;
  const char* nvml;
  const char* any_nvrtc;
  std::array<const char*, 2> nvrtc;            ///< Of CUDA 13 and 12, as in the next two.
  std::array<const char*, 2> wheel_folders;    ///< Under site-packages.
  std::array<const char*, 2> toolkit_folders;  ///< Under CUDA_HOME.
  const char* usual_toolkit;                   ///< Null if there is no such place.

  const char* vulkan_loader;
  std::array<const char*, 2> shaderc;  ///< Distributions differ.
};

extern const Names kNames;

/// How the name of that release's library of built-in functions starts.
std::string nvrtc_builtins(int major, int minor);

}  // namespace headrace::os

#include "base/os/names.h"

namespace headrace::os {

const Names kNames{
    .list_separator = ';',
    .python = "python",
    .ort_library = "onnxruntime.dll",
    .operator_loader = "headrace_ort.dll",
    .audit_module = nullptr,
    .cuda_driver = "nvcuda.dll",
    .nvml = "nvml.dll",
    .any_nvrtc = "nvrtc64_*.dll",
    .nvrtc = {"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"},
    .wheel_folders = {"nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"},
    .toolkit_folders = {"bin/x64", "bin"},
    .usual_toolkit = nullptr,
    .vulkan_loader = "vulkan-1.dll",
    .shaderc = {"shaderc.dll", "shaderc_shared.dll"},
};

std::string nvrtc_builtins(int major, int minor) {
  return "nvrtc-builtins64_" + std::to_string(major) + std::to_string(minor);
}

}  // namespace headrace::os

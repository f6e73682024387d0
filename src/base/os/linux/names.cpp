#include "base/os/names.h"

namespace headrace::os {

const Names kNames{
    .list_separator = ':',
    .python = "python3",
    .ort_library = "libonnxruntime.so.1",
    .operator_loader = "libheadrace_ort.so",
    .audit_module = "libheadrace_audit.so",
    .cuda_driver = "libcuda.so.1",
    .nvml = "libnvidia-ml.so.1",
    .any_nvrtc = "libnvrtc.so",
    .nvrtc = {"libnvrtc.so.13", "libnvrtc.so.12"},
    .wheel_folders = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"},
    .toolkit_folders = {"lib64", "lib64"},
    .usual_toolkit = "/usr/local/cuda",
    .vulkan_loader = "libvulkan.so.1",
    .shaderc = {"libshaderc.so.1", "libshaderc_shared.so.1"},
};

std::string nvrtc_builtins(int major, int minor) {
  return "libnvrtc-builtins.so." + std::to_string(major) + '.' + std::to_string(minor);
}

}  // namespace headrace::os

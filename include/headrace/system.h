#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace {

/// The devices and libraries that headrace finds on this machine.
struct SystemInfo {
  struct Gpu {
    std::string name;
    int compute_capability = 0;  ///< 90 for 9.0.
    size_t memory_bytes = 0;
  };
  struct Library {
    std::string name;
    std::string version;
    std::string path;
  };

  std::string version;  ///< Of headrace.
  std::string cpu_instruction_set;
  int cpu_threads = 0;
  std::vector<Gpu> gpus;
  std::vector<Library> libraries;
  std::string cuda_problem;  ///< Why CUDA cannot be used; empty if it can.
};

HEADRACE_API SystemInfo system_info();

/// A copy of `tensor` in the memory of `device`.
HEADRACE_API Tensor copy_to(const Tensor& tensor, Device device);

/// Reads a serialised ONNX TensorProto (a `.pb` file).
HEADRACE_API Tensor read_tensor_proto(const std::filesystem::path& path);

}  // namespace headrace

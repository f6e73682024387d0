#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/run.h"

namespace headrace {

/// The devices and libraries that headrace finds on this machine.
struct SystemInfo {
  struct Gpu {
    std::string name;
    int compute_capability = 0;  ///< 90 for 9.0.
    size_t memory_bytes = 0;
  };
  struct VulkanDevice {
    enum class Type : uint8_t { discrete, integrated, software, other };

    std::string name;
    std::string driver;
    Type type = Type::other;
    size_t memory_bytes = 0;
    std::vector<std::string> features;  ///< Optional ones that the kernels use, such as "float64".
    std::string problem;                ///< Why it cannot be used; empty if it can.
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
  std::vector<VulkanDevice> vulkan_devices;
  std::string vulkan_problem;  ///< Likewise.
};

/// Looking for a kind of device loads its drivers, which `only` spares the other kinds.
HEADRACE_API SystemInfo system_info(std::optional<Device::Kind> only = std::nullopt);

/// That of a session which names none: a CUDA GPU, else a discrete Vulkan card, else the CPU.
HEADRACE_API Device default_device();

/// Why `device` can run nothing, as after an illegal address anywhere in the process; else empty.
HEADRACE_API std::string device_problem(Device device);

/// Waits for the work on `stream`, or with none for all on the device, which breaks any capture.
HEADRACE_API void synchronize(Device device, std::optional<Stream> stream = std::nullopt);

/// An uninitialised tensor in the memory of `device`.
HEADRACE_API Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape);

/// An uninitialised host tensor that a GPU reads and writes with no copy in between.
HEADRACE_API Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int gpu = 0);

/// The first `bytes` of another process's GPU memory, as uint8, from its `cudaIpcMemHandle_t`.
HEADRACE_API Tensor open_shared_gpu_memory(std::span<const std::byte> handle, size_t bytes,
                                           int gpu = 0);

/// Copies between tensors of one type and size, after the work on the default stream, and waits.
HEADRACE_API void copy(const Tensor& source, const Tensor& target);

/// A copy of `tensor` in the memory of `device`.
HEADRACE_API Tensor copy_to(const Tensor& tensor, Device device);

/// Reads a serialised ONNX TensorProto (a `.pb` file).
HEADRACE_API Tensor read_tensor_proto(const std::filesystem::path& path);

}  // namespace headrace

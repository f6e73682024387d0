// From the words of a launch to what the driver takes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cuda/driver/driver.h"
#include "gpu/sequence.h"

namespace headrace::cuda {

/// How a kernel follows the one before it on its lane.
enum class Dependency : uint8_t {
  full,
  /// Programmatic dependent launch (PDL): it starts early, and waits before it touches any result.
  programmatic,
};

inline CUfunction function_of(const gpu::Kernel& kernel) {
  return static_cast<CUfunction>(kernel.code.get());
}

/// The kernel's one parameter.
class KernelParameter {
 public:
  /// `words` are the values of the kernel's, and any that follow those.
  KernelParameter(const gpu::Kernel& kernel, std::span<const int64_t> words);
  KernelParameter(const KernelParameter&) = delete;
  KernelParameter& operator=(const KernelParameter&) = delete;
  ~KernelParameter() = default;

  /// As the driver takes it.
  void** list() { return &address_; }

 private:
  static constexpr size_t kMostBytes = 4096;

  alignas(CUtensorMap) std::array<std::byte, kMostBytes> bytes_;
  void* address_ = bytes_.data();
};

/// Enqueues launches `[begin, end)` one after another, whatever their lanes. The first depends in
/// full on what the stream already has.
void enqueue_launches(const gpu::Sequence& sequence, size_t begin, size_t end, gpu::Bases bases,
                      CUstream stream, Dependency dependency);

}  // namespace headrace::cuda

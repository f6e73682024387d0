// A kernel for any sizes and addresses, and its launch for those of one call. A model may need new
// launches on every call, so all that differs between them is sums over flat tables.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/driver/driver.h"
#include "headrace/tensor.h"

namespace headrace::cuda {

/// The addresses of one call that the others are offsets from.
struct Base {
  static constexpr int kZero = 0;
  static constexpr int kArena = 1;
  static constexpr int kStatus = 2;
  static constexpr int kTimes = 3;
  static constexpr int kWorkspace = 4;
  static constexpr int input(int slot) { return 5 + 2 * slot; }
  static constexpr int output(int slot) { return 6 + 2 * slot; }
};

using Bases = std::span<const CUdeviceptr>;

/// A number or an address that a launch needs: the sum of these.
struct Word {
  int64_t fixed = 0;
  int size = 0;  ///< Which of a Plan's sizes. The first is zero.
  int base = Base::kZero;
  int scratch = -1;  ///< The buffer whose offset in the arena is added, if any.
};

/// What is fixed of a `TensorMapSpec`. Its words are the address, the shape, the byte strides and
/// any first and last windows.
struct TensorMapForm {
  DType dtype = DType::f16;
  cuuint32_t rank = 0;
  cuuint32_t box_lines = 0;
  std::vector<cuuint32_t> window_strides;
};

struct Kernel {
  CUfunction function = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<TensorMapForm> maps;
  std::vector<Word> words;  ///< Those of the maps, then the rest of the parameter.
};

struct Launch {
  const Kernel* kernel = nullptr;
  unsigned blocks = 0;
  int64_t first_site = 0;
  size_t workspace_offset = 0;
};

/// The kernel's one parameter.
class Parameter {
 public:
  /// `words` are the values of the kernel's, and any that follow those.
  Parameter(const Kernel& kernel, std::span<const int64_t> words);
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  ~Parameter() = default;

  /// As the driver takes it.
  void** list() { return &address_; }

 private:
  alignas(CUtensorMap) std::array<std::byte, 4096> bytes_;
  void* address_ = bytes_.data();
};

/// With `overlap`, the kernel may start before the one ahead of it has finished.
void enqueue(const Launch& launch, std::span<const int64_t> words, CUstream stream, bool overlap);

}  // namespace headrace::cuda

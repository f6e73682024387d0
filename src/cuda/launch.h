// A kernel for the sizes of one call, and then for its addresses.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cuda/driver.h"
#include "headrace/tensor.h"

namespace headrace::cuda {

/// An offset from one of the base addresses of a call.
struct Address {
  static constexpr int kAbsolute = 0;
  static constexpr int kArena = 1;
  static constexpr int kStatus = 2;
  static constexpr int kTimes = 3;
  static constexpr int kWorkspace = 4;
  static constexpr int input_base(int slot) { return 5 + 2 * slot; }
  static constexpr int output_base(int slot) { return 6 + 2 * slot; }

  int base = kAbsolute;
  CUdeviceptr offset = 0;

  friend bool operator==(const Address&, const Address&) = default;
};

using Bases = std::span<const CUdeviceptr>;

/// A `TensorMapSpec` with its sizes known.
struct TensorMapSizes {
  Address address;
  DType dtype = DType::f16;
  std::vector<cuuint64_t> shape;
  std::vector<cuuint64_t> byte_strides;
  cuuint32_t box_lines = 0;
  std::vector<cuuint32_t> window_strides;
  std::vector<int> first_window;
  std::vector<int> last_window;

  friend bool operator==(const TensorMapSizes&, const TensorMapSizes&) = default;
};

struct Launch {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<TensorMapSizes> maps;
  std::vector<Address> pointers;
  std::vector<int64_t> sizes;

  /// Whether it has an address that differs between the two sets of bases.
  bool moves(Bases before, Bases after) const;

  friend bool operator==(const Launch&, const Launch&) = default;
};

/// The kernel's one parameter.
class Parameter {
 public:
  Parameter(const Launch& launch, Bases bases);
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
void enqueue(const Launch& launch, Bases bases, CUstream stream, bool overlap);

}  // namespace headrace::cuda

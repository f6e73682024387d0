#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/error.h"

namespace headrace {

/// Element types, numbered as in ONNX.
enum class DType : uint8_t {
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
};

/// Bytes in one element.
HEADRACE_API size_t size_of(DType dtype);

/// NumPy's name for the type, such as "float32".
HEADRACE_API std::string to_string(DType dtype);

/// Where memory lives and work runs.
struct Device {
  enum class Kind : uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  friend bool operator==(Device, Device) = default;
};

/// "cpu" or "cuda:0".
HEADRACE_API std::string to_string(Device device);

/// A dense, row-major array. Copies share their elements.
class HEADRACE_API Tensor {
 public:
  Tensor() = default;

  /// Allocates host memory and leaves it uninitialised.
  Tensor(DType dtype, std::vector<int64_t> shape);

  /// Refers to existing memory without copying it. `owner`, if any, is kept as long as the tensor.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, Device device = Device::cpu(),
         std::shared_ptr<void> owner = nullptr);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  Device device() const { return device_; }
  int64_t element_count() const { return element_count_; }
  size_t byte_count() const { return static_cast<size_t>(element_count_) * size_of(dtype_); }
  void* data() const { return data_; }

  /// The elements of a host tensor. Throws unless `T` has the size of one.
  template <class T>
  std::span<T> elements() const {
    require_host_elements(sizeof(T));
    return {static_cast<T*>(data_), static_cast<size_t>(element_count_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  void require_host_elements(size_t element_size) const;

  DType dtype_ = DType::f32;
  Device device_;
  std::vector<int64_t> shape_{0};
  int64_t element_count_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace headrace

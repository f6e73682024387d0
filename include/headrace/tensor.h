#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/error.h"

namespace headrace {

/// Element types, numbered as in ONNX, and the kinds of value that are not arrays.
///
/// An element of under 8 bits takes a whole byte, of which only the low bits are read. A signed
/// integer is written with its sign extended, so that it reads as an `int8_t`.
enum class DType : uint8_t {
  none = 0,  ///< An empty optional. One that is not empty is just its content.
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  string = 8,  ///< Elements are `std::string`s, on the host.
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  c64 = 14,
  c128 = 15,
  bf16 = 16,
  f8e4m3fn = 17,
  f8e4m3fnuz = 18,
  f8e5m2 = 19,
  f8e5m2fnuz = 20,
  u4 = 21,
  i4 = 22,
  f4e2m1 = 23,
  f8e8m0 = 24,
  u2 = 25,
  i2 = 26,
  f6e2m3 = 27,
  f6e3m2 = 28,
  sequence = 254,
  map = 255,
};

/// Whether a value of this type is an array, rather than a sequence, a map or none.
constexpr bool is_array(DType dtype) {
  return dtype != DType::none && dtype != DType::sequence && dtype != DType::map;
}

/// Whether the elements are plain bytes, which may be copied as such and may lie on a GPU.
constexpr bool is_plain(DType dtype) { return is_array(dtype) && dtype != DType::string; }

/// Bytes in one element; 0 for what is not an array.
HEADRACE_API size_t size_of(DType dtype);

/// The name that NumPy or ml_dtypes has for the type, such as "float32" or "float8_e5m2".
HEADRACE_API std::string to_string(DType dtype);

/// Where memory lives and work runs.
struct Device {
  enum class Kind : uint8_t { cpu, cuda, vulkan };

  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  static constexpr Device vulkan(int index = 0) { return {Kind::vulkan, index}; }

  friend bool operator==(Device, Device) = default;
};

/// "cpu", "cuda:0" or "vulkan:0".
HEADRACE_API std::string to_string(Device device);

/// A dense, row-major array. Copies share their elements.
///
/// A sequence, a map and an empty optional are tensors too: of rank 0, on the host, and unchanging.
class HEADRACE_API Tensor {
 public:
  Tensor() = default;

  /// Allocates host memory and leaves it uninitialised. Strings start empty.
  Tensor(DType dtype, std::vector<int64_t> shape);

  /// Refers to existing memory without copying it. `owner`, if any, is kept as long as the tensor.
  Tensor(DType dtype, std::vector<int64_t> shape, void* data, Device device = Device::cpu(),
         std::shared_ptr<void> owner = nullptr);

  static Tensor sequence(std::vector<Tensor> items);
  /// `keys` and `values` are host vectors of one length.
  static Tensor map(Tensor keys, Tensor values);
  static Tensor none();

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

  /// The items of a sequence, which may lie on any device.
  std::span<const Tensor> items() const;
  /// A sequence of these items and one more, in amortised constant time.
  Tensor appended(Tensor item) const;

  /// The two halves of a map.
  const Tensor& keys() const;
  const Tensor& values() const;

 private:
  struct Parts;

  Tensor(std::shared_ptr<Parts> parts, DType dtype);
  const Parts& parts(DType expected) const;
  void require_host_elements(size_t element_size) const;

  DType dtype_ = DType::f32;
  Device device_;
  std::vector<int64_t> shape_{0};
  int64_t element_count_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

/// One axis of a declared shape: a fixed size, or a free one that may have a name.
struct Extent {
  std::optional<int64_t> size;
  std::string name;
};

/// An input or output as the model declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<Extent>> shape;  ///< Unset if even the rank is left open.
  /// For a sequence, its items. For a map, its keys and then its values.
  std::vector<TensorInfo> contents = {};
  /// May be `Tensor::none()`, which an input that is left out stands for.
  bool optional = false;
};

/// The type as ONNX spells it, such as "tensor(float)" or "seq(map(int64,tensor(float)))".
HEADRACE_API std::string onnx_type_name(const TensorInfo& info);

}  // namespace headrace

#include "onnx/tensor_proto.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <system_error>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/limits.h"
#include "base/memory.h"
#include "base/pages.h"

namespace headrace::onnx {
namespace {

struct Fields {
  std::string name;
  std::vector<int64_t> shape;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(ErrorKind::invalid_model, "tensor '{}' {}", name, cause);
  }
};

void parse_external_entry(std::string_view bytes, Fields& fields) {
  fields.external[bytes_field(bytes, 1)] = bytes_field(bytes, 2);
}

Fields parse_fields(std::string_view bytes) {
  Fields fields;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: message.append_to(fields.shape); break;
      case 2: fields.type = message.integer(); break;
      case 4: message.append_to(fields.floats); break;
      case 5:
      case 7:
      case 11: message.append_to(fields.integers); break;
      case 6: fields.strings.emplace_back(message.bytes()); break;
      case 8: fields.name = message.bytes(); break;
      case 9: fields.raw = message.bytes(); break;
      case 10: message.append_to(fields.doubles); break;
      case 13: parse_external_entry(message.bytes(), fields); break;
      case 14: fields.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  return fields;
}

uint64_t external_number(const Fields& fields, std::string_view key, uint64_t fallback) {
  const auto found = fields.external.find(key);
  if (found == fields.external.end()) return fallback;
  const std::string_view digits = found->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) {
    fields.refuse(text("has '{}' as the {} of its external data", digits, key));
  }
  return number;
}

std::filesystem::path external_path(const Fields& fields, const ModelSource& source) {
  if (!source.folder) fields.refuse("has external data, so load the model by its path");
  const auto found = fields.external.find("location");
  if (found == fields.external.end()) fields.refuse("has external data but no location");
  return source.folder->locate(fields.name, found->second);
}

int64_t count_of(const std::string& tensor, const std::vector<int64_t>& shape) {
  if (std::cmp_greater(shape.size(), limits::kMostAxes))
    fail(ErrorKind::unsupported, "tensor '{}' has more than {} axes", tensor, limits::kMostAxes);
  try {
    return count_elements(shape);
  } catch (const Error&) {
    fail(ErrorKind::invalid_model, "tensor '{}' has the impossible shape {}", tensor, shape);
  }
}

uint64_t packed_size(DType dtype, uint64_t count) {
  return ceil_div<uint64_t>(count * bits_of(dtype), 8);
}

/// Spreads elements of under 8 bits, which are packed from the lowest bit up, to a byte each.
void unpack_in_place(const Tensor& tensor) {
  const size_t bits = bits_of(tensor.dtype());
  if (bits >= 8) return;
  const std::span<uint8_t> bytes = tensor.elements<uint8_t>();
  const bool is_signed = tensor.dtype() == DType::i4 || tensor.dtype() == DType::i2;
  const unsigned sign = is_signed ? 1U << (bits - 1) : 0;
  for (size_t i = bytes.size(); i-- > 0;) {
    const size_t first = i * bits / 8;
    const size_t last = (i * bits + bits - 1) / 8;
    const unsigned code = (bytes[first] | bytes[last] << 8) >> (i * bits % 8) & ((1U << bits) - 1);
    bytes[i] = static_cast<uint8_t>((code ^ sign) - sign);
  }
}

/// Reads the elements of a tensor. Sizes are checked before anything is allocated, so a small file
/// cannot claim much memory.
class ElementReader {
 public:
  ElementReader(const Fields& fields, DType dtype, PageCutter& pages)
      : fields_(fields),
        pages_(pages),
        dtype_(dtype),
        count_(count_of(fields.name, fields.shape)),
        packed_size_(packed_size(dtype, count_)) {}

  Tensor read(const ModelSource& source) const {
    if (dtype_ == DType::string) {
      require_size(fields_.strings.size(), count_, "strings");
      return from_strings(fields_.shape, fields_.strings);
    }
    if (fields_.is_external) return read_external(source);
    if (fields_.raw) return read_raw(*fields_.raw, source);
    if (dtype_ == DType::f32 || dtype_ == DType::c64) return from_list(fields_.floats);
    if (dtype_ == DType::f64 || dtype_ == DType::c128) return from_list(fields_.doubles);
    return from_integer_list();
  }

 private:
  void require_size(uint64_t found, uint64_t needed, std::string_view unit) const {
    if (found == needed) return;
    fields_.refuse(
        text("holds {} {}, but {} {} needs {}", found, unit, dtype_, fields_.shape, needed));
  }

  /// A tensor whose elements `fill` writes as a file holds them.
  template <class Fill>
  Tensor unpacked(Fill fill) const {
    Tensor tensor = pages_.cut(dtype_, fields_.shape);
    if (count_ > 0) fill(std::span(static_cast<std::byte*>(tensor.data()), packed_size_));
    unpack_in_place(tensor);
    return tensor;
  }

  Tensor read_external(const ModelSource& source) const {
    if (source.is_supplied && source.is_supplied(fields_.name)) return {dtype_, fields_.shape};
    const auto file = source.reads.open(external_path(fields_, source));
    if (constexpr uint64_t kLongestPointer = 1024;
        file->size() < kLongestPointer && is_lfs_pointer(file->read_all())) {
      fields_.refuse(text("has its data at '{}', which is a Git LFS pointer; run `git lfs pull`",
                          fields_.external.at("location")));
    }
    const uint64_t offset = std::min(external_number(fields_, "offset", 0), file->size());
    require_size(std::min(external_number(fields_, "length", packed_size_), file->size() - offset),
                 packed_size_, "bytes of external data");
    return read_file(file, offset, source);
  }

  Tensor read_file(const std::shared_ptr<const os::File>& file, uint64_t offset,
                   const ModelSource& source) const {
    if (bits_of(dtype_) < 8 || dtype_ == DType::boolean)
      return unpacked([&](std::span<std::byte> bytes) { file->read(offset, bytes); });
    Tensor tensor = pages_.cut(dtype_, fields_.shape);
    source.reads.add(file, offset, tensor);
    return tensor;
  }

  Tensor read_raw(std::string_view raw, const ModelSource& source) const {
    require_size(raw.size(), packed_size_, "bytes");
    if (source.skeleton == nullptr) {
      return unpacked(
          [&](std::span<std::byte> bytes) { std::memcpy(bytes.data(), raw.data(), bytes.size()); });
    }
    return read_file(source.skeleton->file(), raw.data() - source.bytes.data(), source);
  }

  template <class T>
  Tensor from_list(const std::vector<T>& values) const {
    require_size(values.size(), packed_size_ / sizeof(T), "values");
    return unpacked([&](std::span<std::byte> bytes) {
      std::memcpy(bytes.data(), values.data(), bytes.size());
    });
  }

  // Each integer holds the bits of one element, or one byte of packed 2- or 4-bit elements.
  Tensor from_integer_list() const {
    const std::vector<int64_t>& values = fields_.integers;
    const bool packed = bits_of(dtype_) <= 4;
    require_size(values.size(), packed ? packed_size_ : count_, "values");
    if (dtype_ == DType::boolean) return from_integers(dtype_, fields_.shape, values);
    Tensor tensor(dtype_, fields_.shape);
    const size_t size = size_of(dtype_);
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(static_cast<std::byte*>(tensor.data()) + i * size, &values[i], size);
    }
    if (packed) unpack_in_place(tensor);
    return tensor;
  }

  const Fields& fields_;
  PageCutter& pages_;
  DType dtype_;
  uint64_t count_;
  uint64_t packed_size_;
};

/// Where each value of a sparse tensor lies among the elements of `shape`.
std::vector<int64_t> sparse_positions(const Initializer& values, const Tensor& indices,
                                      const std::vector<int64_t>& shape) {
  const int64_t count = values.tensor.element_count();
  const auto extents = indices.shape().size() == 2 ? shape : std::vector{count_elements(shape)};
  if (!is_integer(indices.dtype()) || indices.element_count() != count * std::ssize(extents)) {
    fail(ErrorKind::invalid_model, "sparse tensor '{}' has {} values, but {} indices of shape {}",
         values.name.text, count, indices.dtype(), indices.shape());
  }
  const std::vector<int64_t> coordinates = to_integers(indices);
  std::vector<int64_t> positions(count);
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const int64_t extent = extents[i % extents.size()];
    if (coordinates[i] < 0 || coordinates[i] >= extent) {
      fail(ErrorKind::invalid_model, "sparse tensor '{}' of shape {} has the index {}",
           values.name.text, shape, coordinates[i]);
    }
    int64_t& position = positions[i / extents.size()];
    position = position * extent + coordinates[i];
  }
  return positions;
}

}  // namespace

Initializer parse_tensor(std::string_view bytes, const ModelSource& source) {
  Initializer parsed = start_tensor(bytes, source);
  source.reads.finish();
  return parsed;
}

Initializer start_tensor(std::string_view bytes, const ModelSource& source) {
  const Fields fields = parse_fields(bytes);
  if (fields.type == 0) fields.refuse("has no element type");
  const auto dtype = dtype_from_onnx(fields.type);
  if (!dtype) return {{fields.name}, {}, text("has the unknown element type {}", fields.type)};
  const Tensor tensor = ElementReader(fields, *dtype, source.pages).read(source);
  if (*dtype == DType::boolean) {
    for (uint8_t& byte : tensor.elements<uint8_t>()) byte = byte != 0 ? 1 : 0;
  }
  return {{fields.name}, tensor};
}

uint64_t packed_size_of(std::string_view bytes) {
  const Fields fields = parse_fields(bytes);
  const auto dtype = dtype_from_onnx(fields.type);
  if (!dtype) fields.refuse(text("has the unknown element type {}", fields.type));
  return packed_size(*dtype, count_of(fields.name, fields.shape));
}

Initializer parse_sparse_tensor(std::string_view bytes, const ModelSource& source) {
  std::vector<int64_t> shape;
  for (WireMessage message(bytes); message.next();) {
    if (message.field() == 3) {
      message.append_to(shape);
    } else {
      message.skip();
    }
  }
  Initializer values = parse_tensor(bytes_field(bytes, 1), source);
  if (values.problem.empty() && !is_plain(values.tensor.dtype())) {
    values.problem = "is a sparse tensor of strings";
  }
  if (!values.problem.empty()) return values;
  if (count_of(values.name.text, shape) > limits::kMostConstantElements) {
    fail(ErrorKind::unsupported, "sparse tensor '{}' of shape {} has more than {} elements",
         values.name.text, shape, limits::kMostConstantElements);
  }
  const Tensor dense(values.tensor.dtype(), shape);
  std::memset(dense.data(), 0, dense.byte_count());
  if (values.tensor.element_count() == 0) return {values.name, dense};
  const size_t size = size_of(dense.dtype());
  const auto* value = static_cast<const std::byte*>(values.tensor.data());
  const Tensor indices = parse_tensor(bytes_field(bytes, 2), source).tensor;
  for (const int64_t position : sparse_positions(values, indices, shape)) {
    std::memcpy(static_cast<std::byte*>(dense.data()) + position * size, value, size);
    value += size;
  }
  return {values.name, dense};
}

}  // namespace headrace::onnx

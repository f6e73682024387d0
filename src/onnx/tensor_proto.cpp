#include "onnx/tensor_proto.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <system_error>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"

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
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(ErrorKind::invalid_model, "tensor '{}' {}", name, cause);
  }
};

void parse_external_entry(std::string_view bytes, Fields& fields) {
  std::string_view key, value;
  for (Message entry(bytes); entry.next();) {
    switch (entry.field()) {
      case 1: key = entry.bytes(); break;
      case 2: value = entry.bytes(); break;
      default: entry.skip();
    }
  }
  fields.external[key] = value;
}

Fields parse_fields(std::string_view bytes) {
  Fields fields;
  for (Message message(bytes); message.next();) {
    switch (message.field()) {
      case 1: message.append_to(fields.shape); break;
      case 2: fields.type = message.integer(); break;
      case 4: message.append_to(fields.floats); break;
      case 5:
      case 7:
      case 11: message.append_to(fields.integers); break;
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

std::filesystem::path external_path(const Fields& fields, const Source& source) {
  if (!source.folder) fields.refuse("has external data, so load the model by its path");
  const auto found = fields.external.find("location");
  if (found == fields.external.end()) fields.refuse("has external data but no location");
  const std::filesystem::path location = std::filesystem::path(found->second).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == "..") {
    fields.refuse(text("has its data at '{}', outside the model's folder", found->second));
  }
  return *source.folder / location;
}

std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.byte_count()};
}

// Sizes are checked before anything is allocated, so a small file cannot claim much memory.
Tensor read_elements(const Fields& fields, DType dtype, const Source& source) {
  const auto count = static_cast<uint64_t>(count_elements(fields.shape));
  const auto require_size = [&](uint64_t found, uint64_t needed, std::string_view unit) {
    if (found == needed) return;
    fields.refuse(
        text("holds {} {}, but {} {} needs {}", found, unit, dtype, fields.shape, needed));
  };
  const uint64_t size = count * size_of(dtype);
  if (fields.is_external) {
    const File file(external_path(fields, source));
    const uint64_t offset = std::min(external_number(fields, "offset", 0), file.size());
    const uint64_t length = std::min(external_number(fields, "length", size), file.size() - offset);
    require_size(length, size, "bytes of external data");
    Tensor tensor(dtype, fields.shape);
    file.read(offset, bytes_of(tensor));
    return tensor;
  }
  if (fields.raw) {
    require_size(fields.raw->size(), size, "bytes");
    Tensor tensor(dtype, fields.shape);
    // Reading past the mapping keeps the file's pages out of this process's memory.
    if (source.file != nullptr) {
      source.file->read(fields.raw->data() - source.bytes.data(), bytes_of(tensor));
    } else if (size > 0) {
      std::memcpy(tensor.data(), fields.raw->data(), size);
    }
    return tensor;
  }
  if (dtype == DType::f32) {
    require_size(fields.floats.size(), count, "values");
    Tensor tensor(dtype, fields.shape);
    std::ranges::copy(fields.floats, tensor.elements<float>().begin());
    return tensor;
  }
  if (dtype == DType::f64) {
    require_size(fields.doubles.size(), count, "values");
    return from_reals(dtype, fields.shape, fields.doubles);
  }
  require_size(fields.integers.size(), count, "values");
  if (!is_half(dtype)) return from_integers(dtype, fields.shape, fields.integers);
  Tensor tensor(dtype, fields.shape);
  std::ranges::transform(fields.integers, tensor.elements<uint16_t>().begin(),
                         [](int64_t bits) { return static_cast<uint16_t>(bits); });
  return tensor;
}

}  // namespace

Initializer parse_tensor(std::string_view bytes, const Source& source) {
  const Fields fields = parse_fields(bytes);
  if (fields.type == 0) fields.refuse("has no element type");
  if (std::ranges::any_of(fields.shape, [](int64_t size) { return size < 0; })) {
    fields.refuse(text("has the negative shape {}", fields.shape));
  }
  const auto dtype = dtype_from_onnx(fields.type);
  if (!dtype) {
    fail(ErrorKind::unsupported, "tensor '{}' has the element type {}, which is not supported",
         fields.name, unsupported_type_name(fields.type));
  }
  const Tensor tensor = read_elements(fields, *dtype, source);
  if (*dtype == DType::boolean) {
    for (uint8_t& byte : tensor.elements<uint8_t>()) byte = byte != 0 ? 1 : 0;
  }
  return {{fields.name}, tensor};
}

std::string unsupported_type_name(int64_t code) {
  switch (code) {
    case 8: return "string";
    case 14: return "complex64";
    case 15: return "complex128";
    case 17: return "float8e4m3fn";
    case 18: return "float8e4m3fnuz";
    case 19: return "float8e5m2";
    case 20: return "float8e5m2fnuz";
    case 21: return "uint4";
    case 22: return "int4";
    case 23: return "float4e2m1";
    case 24: return "float8e8m0";
    case 25: return "uint2";
    case 26: return "int2";
    default: return text("number {}", code);
  }
}

}  // namespace headrace::onnx

#include "http/json_tensor.h"

#include <cmath>
#include <utility>

#include "support/failure.h"

namespace headrace::server {
namespace {

/// False if the value is not one of the type's.
template <class T>
bool convert(const Json& value, T& element) {
  if constexpr (std::same_as<T, std::string>) {
    if (value.IsString()) element.assign(value.GetString(), value.GetStringLength());
    return value.IsString();
  } else if constexpr (std::same_as<T, bool>) {
    element = value.IsTrue();
    return value.IsBool();
  } else if constexpr (std::floating_point<T>) {
    if (!value.IsNumber()) return false;
    element = static_cast<T>(value.GetDouble());
    return std::isinf(element) == std::isinf(value.GetDouble());
  } else if (value.IsInt64()) {
    element = static_cast<T>(value.GetInt64());
    return std::in_range<T>(value.GetInt64());
  } else {
    element = static_cast<T>(value.IsUint64() ? value.GetUint64() : 0);
    return value.IsUint64() && std::same_as<T, uint64_t>;
  }
}

template <class T>
void fill(const Json& data, DType dtype, std::span<T> elements, size_t& filled) {
  if (data.IsArray()) {
    for (const Json& item : data.GetArray()) fill(item, dtype, elements, filled);
  } else if (convert(data, elements[filled])) {
    ++filled;
  } else {
    reject("element {} of the data is not a value of type {}", filled, wire_name(dtype));
  }
}

}  // namespace

void require_json_form(DType dtype) {
  if (dtype == DType::f16 || dtype == DType::bf16) {
    reject("{} has no form in JSON; use binary data", wire_name(dtype));
  }
}

int64_t count_json_elements(const Json& data) {
  if (!data.IsArray()) return 1;
  int64_t count = 0;
  for (const Json& item : data.GetArray()) count += item.IsArray() ? count_json_elements(item) : 1;
  return count;
}

Tensor read_json_tensor(const Json& data, DType dtype, Shape shape) {
  as_array(data, "data");
  return read_json_elements(data, dtype, std::move(shape));
}

Tensor read_json_elements(const Json& data, DType dtype, Shape shape) {
  require_json_form(dtype);
  const int64_t given = count_json_elements(data), expected = count_elements(shape);
  if (given != expected) {
    reject("shape {} has {} elements, but the data has {}", describe(shape), expected, given);
  }
  Tensor tensor(dtype, std::move(shape));
  with_element_type(dtype, [&]<class T>(std::type_identity<T>) {
    size_t filled = 0;
    fill(data, dtype, tensor.elements<T>(), filled);
  });
  return tensor;
}

void write_json_tensor(JsonWriter& json, const Tensor& tensor) {
  require_json_form(tensor.dtype());
  with_element_type(tensor.dtype(),
                    [&]<class T>(std::type_identity<T>) { json.values(tensor.elements<T>()); });
}

void write_json_elements(JsonWriter& json, const Tensor& tensor) {
  if (tensor.element_count() != 1) return write_json_tensor(json, tensor);
  require_json_form(tensor.dtype());
  with_element_type(tensor.dtype(),
                    [&]<class T>(std::type_identity<T>) { json.value(tensor.elements<T>()[0]); });
}

}  // namespace headrace::server

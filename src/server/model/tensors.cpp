#include "model/tensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "headrace/system.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

static_assert(std::endian::native == std::endian::little, "the protocol is little-endian");

constexpr std::array<std::pair<DType, std::string_view>, 14> kWireNames = {{
    {DType::f32, "FP32"},
    {DType::i64, "INT64"},
    {DType::i32, "INT32"},
    {DType::f16, "FP16"},
    {DType::string, "BYTES"},
    {DType::boolean, "BOOL"},
    {DType::u8, "UINT8"},
    {DType::u16, "UINT16"},
    {DType::u32, "UINT32"},
    {DType::u64, "UINT64"},
    {DType::i8, "INT8"},
    {DType::i16, "INT16"},
    {DType::f64, "FP64"},
    {DType::bf16, "BF16"},
}};

using Length = uint32_t;

Tensor decode_strings(Shape shape, std::string_view bytes) {
  const int64_t count = count_elements(shape);
  const auto cut_short = [&] {
    reject("the data ends before the last of the {} strings of shape {}", count, describe(shape));
  };
  // Checked first, so that a few bytes cannot claim much memory.
  if (static_cast<uint64_t>(count) > bytes.size() / sizeof(Length)) cut_short();
  Tensor tensor(DType::string, shape);
  for (std::string& element : tensor.elements<std::string>()) {
    Length length = 0;
    if (bytes.size() < sizeof length) cut_short();
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(sizeof length);
    if (bytes.size() < length) cut_short();
    element = bytes.substr(0, length);
    bytes.remove_prefix(length);
  }
  if (!bytes.empty()) reject("{} bytes follow the last of {} strings", bytes.size(), count);
  return tensor;
}

/// Only CUDA reads and writes host memory in place.
Tensor host_tensor_for(Device gpu, DType dtype, Shape shape) {
  if (gpu.kind != Device::Kind::cuda) return {dtype, std::move(shape)};
  return allocate_pinned(dtype, std::move(shape), gpu.index);
}

}  // namespace

std::string_view wire_name(DType dtype) {
  for (const auto& [candidate, name] : kWireNames) {
    if (candidate == dtype) return name;
  }
  return {};
}

std::optional<DType> from_wire_name(std::string_view name) {
  for (const auto& [dtype, candidate] : kWireNames) {
    if (candidate == name) return dtype;
  }
  return std::nullopt;
}

int64_t count_elements(std::span<const int64_t> shape) {
  constexpr size_t kMostAxes = 32;
  constexpr int64_t kMostElements = int64_t{1} << 40;
  if (shape.size() > kMostAxes) reject("the shape has {} axes, over {}", shape.size(), kMostAxes);
  // A size of 0 does not excuse the others, since strides are made of them.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) reject("shape {} has a negative size", describe(shape));
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMostElements) {
      reject("shape {} is too large", describe(shape));
    }
  }
  return empty ? 0 : count;
}

bool matches(std::span<const int64_t> shape, std::span<const int64_t> pattern) {
  return std::ranges::equal(shape, pattern, [](int64_t size, int64_t expected) {
    return expected == -1 || size == expected;
  });
}

void require_byte_count(DType dtype, std::span<const int64_t> shape, uint64_t byte_count) {
  const uint64_t expected = count_elements(shape) * size_of(dtype);
  if (byte_count != expected) {
    reject("{} {} takes {} bytes, but {} were given", wire_name(dtype), describe(shape), expected,
           byte_count);
  }
}

Tensor decode_tensor(DType dtype, Shape shape, std::string_view bytes) {
  if (dtype == DType::string) return decode_strings(std::move(shape), bytes);
  require_byte_count(dtype, shape, bytes.size());
  Tensor tensor(dtype, std::move(shape));
  char* const data = static_cast<char*>(tensor.data());
  if (dtype == DType::boolean) {
    std::ranges::transform(bytes, data, [](char byte) { return byte != 0; });
  } else {
    bytes.copy(data, bytes.size());  // GCC 12's ranges::copy goes byte by byte.
  }
  return tensor;
}

Bytes encode_tensor(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) {
    const auto owner = std::make_shared<const Tensor>(on_host(tensor));
    return {{static_cast<const char*>(owner->data()), owner->byte_count()}, owner};
  }
  std::string bytes;
  for (const std::string& element : tensor.elements<std::string>()) {
    const auto length = static_cast<Length>(element.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(element);
  }
  return Bytes::holding(std::move(bytes));
}

size_t bytes_of(const Tensor& tensor, size_t bytes_per_string) {
  if (tensor.dtype() != DType::string) return tensor.byte_count();
  size_t bytes = 0;
  for (const std::string& element : tensor.elements<std::string>())
    bytes += bytes_per_string + element.size();
  return bytes;
}

Tensor zeros(DType dtype, Shape shape) {
  count_elements(shape);
  Tensor tensor(dtype, std::move(shape));
  if (is_plain(dtype)) std::fill_n(static_cast<char*>(tensor.data()), tensor.byte_count(), 0);
  return tensor;
}

Tensor on_host(const Tensor& tensor) {
  if (tensor.device() == Device::cpu()) return tensor;
  Tensor host = host_tensor_for(tensor.device(), tensor.dtype(), tensor.shape());
  copy(tensor, host);
  return host;
}

Tensor part_of(const Tensor& whole, int64_t first, Shape shape) {
  char* const data = static_cast<char*>(whole.data()) + first * size_of(whole.dtype());
  return {whole.dtype(), std::move(shape), data, whole.device(), std::make_shared<Tensor>(whole)};
}

Tensor concatenate(std::span<const Tensor* const> parts, Shape shape, Device device) {
  const Tensor& first = *parts.front();
  if (parts.size() == 1 && (first.device() == device || first.device() == Device::cpu())) {
    return first.shape() == shape ? first : first.reshaped(std::move(shape));
  }
  const bool all_on_host = std::ranges::all_of(
      parts, [](const Tensor* part) { return part->device() == Device::cpu(); });
  Tensor whole = device == Device::cpu() || !is_plain(first.dtype())
                     ? Tensor(first.dtype(), std::move(shape))
                 : all_on_host ? host_tensor_for(device, first.dtype(), std::move(shape))
                               : allocate(device, first.dtype(), std::move(shape));
  int64_t filled = 0;
  for (const Tensor* part : parts) {
    copy(*part, part_of(whole, filled, part->shape()));
    filled += part->element_count();
  }
  return whole;
}

}  // namespace headrace::server

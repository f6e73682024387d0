#include "base/elements.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"

namespace headrace {
namespace {

template <class To>
void convert_into(const Tensor& tensor, To* out) {
  with_type(tensor.dtype(), [&]<class From> {
    for (const From value : tensor.elements<const From>()) *out++ = convert<To>(value);
  });
}

template <class To>
std::vector<To> to_vector(const Tensor& tensor) {
  std::vector<To> values(tensor.element_count());
  convert_into(tensor, values.data());
  return values;
}

template <class From>
Tensor from_values(DType dtype, std::vector<int64_t> shape, std::span<const From> values) {
  Tensor tensor(dtype, std::move(shape));
  expect(std::cmp_equal(tensor.element_count(), values.size()), "one value for each element");
  with_type(dtype, [&]<class To> {
    std::ranges::transform(values, tensor.elements<To>().begin(), convert<To, From>);
  });
  return tensor;
}

}  // namespace

Tensor cloned(const Tensor& tensor) {
  if (!is_array(tensor.dtype())) return tensor;
  Tensor copy(tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::string) {
    std::ranges::copy(tensor.elements<std::string>(), copy.elements<std::string>().begin());
  } else if (tensor.byte_count() > 0) {
    std::memcpy(copy.data(), tensor.data(), tensor.byte_count());
  }
  return copy;
}

Tensor reinterpreted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  expect(is_plain(tensor.dtype()) && size_of(tensor.dtype()) == size_of(dtype),
         "types of one size");
  return {dtype, tensor.shape(), tensor.data(), tensor.device(), std::make_shared<Tensor>(tensor)};
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  with_type(dtype, [&]<class To> { convert_into(tensor, result.elements<To>().data()); });
  return result;
}

std::vector<double> to_reals(const Tensor& tensor) { return to_vector<double>(tensor); }
std::vector<int64_t> to_integers(const Tensor& tensor) { return to_vector<int64_t>(tensor); }

Tensor from_reals(DType dtype, std::vector<int64_t> shape, std::span<const double> values) {
  return from_values(dtype, std::move(shape), values);
}

Tensor from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values) {
  return from_values(dtype, std::move(shape), values);
}

Tensor from_strings(std::vector<int64_t> shape, std::vector<std::string> values) {
  Tensor tensor(DType::string, std::move(shape));
  expect(std::cmp_equal(tensor.element_count(), values.size()), "one value for each element");
  std::ranges::move(values, tensor.elements<std::string>().begin());
  return tensor;
}

}  // namespace headrace

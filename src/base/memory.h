#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace headrace {

class Tensor;

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The product of `shape`. Throws if a size is negative or no memory could hold that many.
int64_t count_elements(std::span<const int64_t> shape);

/// Whether the two share a byte.
bool overlap(const Tensor& a, const Tensor& b);

/// Uninitialised host memory on a cache-line boundary.
std::shared_ptr<void> allocate_host(size_t bytes);

}  // namespace headrace

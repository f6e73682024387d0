// Host tensors of any element type, read and written as float64 or int64.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <vector>

#include "base/half.h"
#include "headrace/tensor.h"

namespace headrace {

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The meaning of a cast, on every back end. Integers wrap. A float becomes an integer by
/// truncating, saturating at 64 bits (NaN gives 0) and then wrapping.
template <class To, class From>
To convert(From value) {
  if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    constexpr Wide kLowest = std::numeric_limits<Wide>::min();
    constexpr Wide kHighest = std::numeric_limits<Wide>::max();
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(kLowest)) return static_cast<To>(kLowest);
    if (value >= static_cast<From>(kHighest)) return static_cast<To>(kHighest);
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// A host array with elements of its own. Any other value is unchanging, and is returned as it is.
Tensor cloned(const Tensor& tensor);

/// The same memory, wherever it lies, as a plain type of the same size.
Tensor reinterpreted(const Tensor& tensor, DType dtype);

Tensor converted(const Tensor& tensor, DType dtype);

std::vector<double> to_reals(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);

Tensor from_reals(DType dtype, std::vector<int64_t> shape, std::span<const double> values);
Tensor from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values);
Tensor from_strings(std::vector<int64_t> shape, std::vector<std::string> values);

}  // namespace headrace

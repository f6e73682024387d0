#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::cli {

/// An element of any type, held exactly. A complex number is text, and so is a float of up to 8
/// bits, which is given as its code: "0x38".
using Element = std::variant<double, int64_t, uint64_t, bool, std::string>;

Element element_at(const Tensor& tensor, int64_t index);

/// A stand-in for an input, the same on every run. Floats are random in (0, 1]. Integers and
/// booleans are 1, which serves as a token, a mask and a divisor alike. Strings are "1".
Tensor generate(DType dtype, std::vector<int64_t> shape, uint32_t seed);

}  // namespace headrace::cli

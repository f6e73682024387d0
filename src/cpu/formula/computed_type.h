#pragma once

#include <type_traits>

#include "base/dtype.h"
#include "base/elements.h"

namespace headrace::cpu {

template <class T>
using Computed = std::conditional_t<kIsHalf<T>, float, T>;

/// As `with_type`, but with `float` for the half types.
template <class Visitor>
decltype(auto) with_computed_type(DType dtype, const Visitor& visit) {
  return with_type(dtype, [&]<class T> { return visit.template operator()<Computed<T>>(); });
}

}  // namespace headrace::cpu

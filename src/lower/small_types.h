// Arithmetic to and from the floats of up to 8 bits and the integers of fewer.
#pragma once

#include <cstdint>

#include "lower/composite.h"

namespace headrace::lower {

inline bool is_small_integer(DType t) {
  return t == DType::i4 || t == DType::u4 || t == DType::i2 || t == DType::u2;
}

/// A small float as float32 and a small integer as int8 or uint8. Any other value as it is.
ir::Value decoded(const ir::Value& x);

struct Rounding {
  enum class Mode : uint8_t { up, down, nearest };

  /// What is too large for an 8-bit float becomes its largest number, and not infinity or NaN.
  bool saturate = true;
  Mode mode = Mode::up;  ///< For float8_e8m0, which holds only powers of two.
};

/// A cast to any numeric type. Small floats round to even, and small integers wrap.
ir::Value encoded(const ir::Value& x, DType dtype, Rounding rounding = {});

}  // namespace headrace::lower

// What a back end tells the passes about itself.
#pragma once

#include <cstddef>

#include "ir/value.h"

namespace headrace::ir {

/// The default asks for nothing, and promises only what `Step` demands of every kernel.
struct Target {
  /// Its fast kernels need rows, and the pixels of an image, to start on multiples of these bytes.
  size_t row_alignment = 1;
  /// Whether launching a step costs more than some arithmetic on every element of another.
  bool has_costly_steps = false;
  /// Whether a transpose costs more than two reductions across rows.
  bool has_costly_transposes = false;
  /// Whether an attention's step can also append to its KV cache.
  bool attention_appends = false;
  /// Whether its `BlockMatMul` takes `levels` and `is_high_first`.
  bool looks_up_levels = false;
  /// Whether an undilated 3x3 convolution of floats takes far fewer multiplications than it has.
  bool has_winograd = false;
  /// Whether its float matmuls with constant weights can have `Step::pairs_columns`.
  bool pairs_columns = false;
  /// Whether it has a `MatMul` of float8 E4M3.
  bool multiplies_e4m3 = false;
  /// Whether it has a use for `Step::producers`.
  bool inlines_producers = false;
  /// Whether the kernel for `core` can read that operand in another of float32 and the half types.
  bool (*converts_operand)(const Value& core, size_t operand) = [](const Value&, size_t) {
    return false;
  };
};

}  // namespace headrace::ir

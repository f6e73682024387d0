// Finds quantization to bytes within a formula. Written out, it takes longer than the product of
// bytes that it follows.
#pragma once

#include <optional>

#include "ir/program.h"

namespace headrace::gpu {

/// The instructions that `saturate(round(value / scale) + zero_point)` reads. Without a scale, it
/// is `saturate(value)`, or `saturate(round(value))`.
struct Quantizing {
  DType dtype;
  int value;
  bool rounds = false;
  std::optional<int> scale = std::nullopt;  ///< A literal, as is the zero point.
  std::optional<int> zero_point = std::nullopt;
  bool is_recoded = false;  ///< The int8 codes then become uint8, by a flip of their top bit.
};

/// If `last` is a cast of float32 that has been clamped to the range of its byte type.
std::optional<Quantizing> as_quantizing(const ir::Formula& formula, const ir::Instruction& last);

/// As `as_quantizing` for the formula's value, which may also be recoded.
std::optional<Quantizing> as_final_quantizing(const ir::Formula& formula);

}  // namespace headrace::gpu

// Finds quantization to bytes within a formula. Written out, it takes longer than the product of
// bytes that it follows.
#pragma once

#include <optional>

#include "ir/program.h"

namespace headrace::cuda {

/// The instructions that `saturate(round(value / scale) + zero_point)` reads. Without a scale, it
/// is just `saturate(value)`.
struct Quantizing {
  int value;
  std::optional<int> scale = std::nullopt;  ///< A literal, as is the zero point.
  std::optional<int> zero_point = std::nullopt;
};

/// If `last` is a cast of float32 that has been clamped to the range of its byte type.
std::optional<Quantizing> as_quantizing(const ir::Formula& formula, const ir::Instruction& last);

}  // namespace headrace::cuda

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "headrace/tensor.h"

namespace headrace::cuda {

/// One `wgmma` instruction: 64 rows by `columns`, over 32 bytes of K.
struct Wgmma {
  DType dtype;  ///< Of its left operand. uint8 is multiplied by int8.
  int64_t columns;
  bool a_in_registers = false;
  bool a_is_transposed = false;  ///< Its rows are adjacent, not its K.
  bool b_is_transposed = false;  ///< Its columns are adjacent, not its K.
  bool is_e4m3 = false;          ///< Both operands are float8, stored as uint8.

  bool is_int8() const { return dtype == DType::u8 && !is_e4m3; }
};

/// A static method `name(sums, a, b, accumulate)`, since no template can spell the operand list.
std::string wgmma_method(std::string_view name, const Wgmma& wgmma);

}  // namespace headrace::cuda

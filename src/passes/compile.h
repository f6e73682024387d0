#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ir/program.h"

namespace headrace::passes {

/// What the passes need to know of a back end.
struct Target {
  /// Convolutions get zero channels added until one pixel is a multiple of this many bytes.
  size_t pixel_alignment = 1;
  /// Whether a step costs more than some arithmetic on every element of another, as on a GPU.
  bool has_costly_steps = false;
  /// Whether transposing costs more than two reductions across rows, as it does on a GPU.
  bool has_costly_transposes = false;
  DType precision = DType::f32;  ///< As in `SessionOptions`.
};

/// Which tokens of a batch are real. Those are numbered in order, as *rows*. The tables are int64.
struct Padding {
  int mask;          ///< The input that the model learns this from.
  ir::Value tokens;  ///< `[2, rows]`: the sequence of each row, and its position there.
  ir::Value rows;    ///< `[batch, length]`: the row of each token, or of one that stands in for it.
  ir::Value starts;  ///< `[batch + 1]`: the first row of each sequence, then the number of rows.
};

/// Optimises and fuses the graph behind `outputs`. Leaves no guard.
ir::Program compile(std::vector<ir::Value> outputs, const Target& target,
                    const std::optional<Padding>& padding = std::nullopt);

}  // namespace headrace::passes

#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ir/program.h"
#include "ir/target.h"

namespace headrace::passes {

/// Which tokens of a batch are real. Those are numbered in order, as *rows*. The tables are int64.
struct Padding {
  int mask;          ///< The input that the model learns this from.
  ir::Value tokens;  ///< `[2, rows]`: the sequence of each row, and its position there.
  ir::Value rows;    ///< `[batch, length]`: the row of each token, or of one that stands in for it.
  ir::Value starts;  ///< `[batch + 1]`: the first row of each sequence, then the number of rows.
};

/// What the caller of a model has asked for, as in `SessionOptions`.
struct CompileOptions {
  DType precision = DType::f32;
  std::optional<Padding> padding = std::nullopt;
};

/// Optimises and fuses the graph behind `outputs`. Leaves no guard.
ir::Program compile(std::vector<ir::Value> outputs, const ir::Target& target,
                    const CompileOptions& options = {});

}  // namespace headrace::passes

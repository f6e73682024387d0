#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/symbolic/symbols.h"
#include "cpu/backend.h"
#include "ir/build.h"
#include "passes/compile.h"
#include "support/data.h"

namespace headrace::test {

using Sizes = std::vector<int64_t>;
using Values = std::vector<ir::Value>;

/// The symbols, inputs and weights of a graph that a test builds with ir/build.h.
class Graph {
 public:
  explicit Graph(const Sizes& sample);

  /// The size of an axis that differs from call to call.
  Dim size(int symbol) const { return symbols_.values()[symbol]; }
  ir::Value input(DType dtype, Shape shape, const Fill& fill = {});
  ir::Value weight(DType dtype, Sizes shape, const Fill& fill = {});

  /// Runs the passes, which may leave no guard.
  ir::Program compile(const Values& outputs, const ir::Target& target = cpu::kTarget,
                      const passes::CompileOptions& options = {});

  bool admits(const Sizes& sizes) const { return symbols_.admit(sizes); }
  std::vector<Tensor> draw_inputs(const Sizes& sizes, uint64_t seed) const;

 private:
  Symbols symbols_;
  Values inputs_;
  std::vector<Fill> fills_;
  uint64_t weight_count_ = 0;
};

/// Such as {"matmul+add", "layer_norm"}.
std::vector<std::string> step_names(const ir::Program& program);

}  // namespace headrace::test

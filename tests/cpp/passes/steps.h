#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/runner.h"

namespace headrace::test {

/// A graph on three sizes.
class Passes : public testing::Test {
 protected:
  ir::Value input(Shape shape, DType dtype = DType::f32, const Fill& fill = {}) {
    return graph.input(dtype, std::move(shape), fill);
  }

  /// The names of the steps that `outputs` compile to, having checked that these compute them.
  std::vector<std::string> steps(const Values& outputs) {
    Runner runner(BackendKind::cpu, graph, outputs);
    for (const Sizes& sizes : {Sizes{2, 5, 3}, Sizes{1, 1, 0}, Sizes{3, 18, 7}}) {
      EXPECT_EQ(runner.check(sizes, Rounding::summed), "");
    }
    program = runner.program();
    return step_names(program);
  }

  Graph graph{{2, 5, 3}};
  Dim batch = graph.size(0);
  Dim length = graph.size(1);
  Dim past = graph.size(2);
  ir::Program program;
};

}  // namespace headrace::test

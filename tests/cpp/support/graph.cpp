#include "support/graph.h"

#include <utility>

namespace headrace::test {

Graph::Graph(const Sizes& sample) : symbols_(sample, std::vector(sample.size(), kSizeBounds)) {}

ir::Value Graph::input(DType dtype, Shape shape, const Fill& fill) {
  fills_.push_back(fill);
  return inputs_.emplace_back(ir::input(static_cast<int>(inputs_.size()), dtype, std::move(shape)));
}

ir::Value Graph::weight(DType dtype, Sizes shape, const Fill& fill) {
  return ir::constant(random_tensor(dtype, std::move(shape), ~weight_count_++, fill));
}

ir::Program Graph::compile(const Values& outputs, const ir::Target& target,
                           const passes::CompileOptions& options) {
  symbols_.freeze();
  return passes::compile(outputs, target, options);
}

std::vector<Tensor> Graph::draw_inputs(const Sizes& sizes, uint64_t seed) const {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    tensors.push_back(random_tensor(inputs_[i].dtype(), evaluate(inputs_[i].shape(), sizes),
                                    seed * inputs_.size() + i, fills_[i], sizes));
  }
  return tensors;
}

std::vector<std::string> step_names(const ir::Program& program) {
  std::vector<std::string> names;
  for (const ir::Step& step : program.steps) names.push_back(describe(step));
  return names;
}

}  // namespace headrace::test

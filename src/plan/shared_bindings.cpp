#include "plan/shared_bindings.h"

namespace headrace::plan {

std::vector<int> find_shared_bindings(const ir::Program& program) {
  using Kind = ir::Buffer::Kind;
  std::vector<int> reads(program.buffers.size());
  for (const ir::Step& step : program.steps) {
    for (const ir::Operand& operand : step.operands) {
      if (operand.buffer != ir::Operand::kAddresses) ++reads[operand.buffer];
    }
  }
  std::vector<int> inputs;
  for (const ir::Step& step : program.steps) {
    for (const ir::Output& output : step.outputs) {
      const ir::Buffer& target = program.buffers[output.buffer];
      if (target.kind != Kind::output) continue;
      if (target.slot >= std::ssize(inputs)) inputs.resize(target.slot + 1, -1);
      for (const int k : output.may_overwrite) {
        const int source = step.operands[k].buffer;
        if (program.buffers[source].kind == Kind::input && reads[source] == 1 &&
            target.value == output.value) {
          inputs[target.slot] = program.buffers[source].slot;
        }
      }
    }
  }
  return inputs;
}

}  // namespace headrace::plan

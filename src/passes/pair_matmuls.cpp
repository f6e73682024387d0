#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/buffer_uses.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

using ir::Instruction;
using ir::Operand;
using ir::Step;

bool is_unpaired_projection(const Step& step) {
  return step.is_projection() && !step.pairs_columns();
}

bool differ_only_in_weights(const Value& a, const Value& b) {
  const auto are_alike = [](const Value& x, const Value& y) {
    return x.dtype() == y.dtype() && same(x.shape(), y.shape());
  };
  return key_of_primitive(a.primitive()) == key_of_primitive(b.primitive()) &&
         a.input(0) == b.input(0) && std::ranges::equal(a.inputs(), b.inputs(), are_alike);
}

/// The rows of two matrices, in turn.
Value alternating_rows(const Value& a, const Value& b) {
  // Kernels gain from knowing that all have one zero point.
  if (const auto number = ir::uniform_number(a); number && number == ir::uniform_number(b))
    return broadcast_to(ir::scalar(*number, a.dtype()), {2 * a.dim(0), a.dim(1)});
  return merge_axes(ir::concat({unsqueeze(a, 1), unsqueeze(b, 1)}, 1), 0, 2);
}

Value paired_core(const Value& first, const Value& second) {
  const auto transposed = [](const Value& x) { return permute(x, {1, 0}); };
  Values inputs = first.inputs();
  for (size_t k = 1; k < inputs.size(); ++k) {
    inputs[k] =
        first.is<ir::MatMul>()
            ? transposed(alternating_rows(transposed(first.input(k)), transposed(second.input(k))))
            : alternating_rows(first.input(k), second.input(k));
  }
  Value core(first.primitive(), inputs, first.dtype(), {first.dim(0), 2 * first.dim(1)});
  core.attribute_to(second.origin());
  return core;
}

class Pairer {
 public:
  explicit Pairer(ir::Program& program) : program_(program), uses_(program) {}

  void run() {
    for (Step& step : program_.steps) {
      if (!is_unpaired_projection(step)) continue;
      for (const Instruction& load : step.epilogue.instructions) {
        Step* partner = partner_behind(step, load);
        if (partner == nullptr) continue;
        step = paired(*partner, step, load.operand);
        partner->outputs.clear();
        break;
      }
    }
    std::erase_if(program_.steps, [](const Step& step) { return step.outputs.empty(); });
  }

 private:
  /// The step that computes what `load` reads, if it can join `step`.
  Step* partner_behind(const Step& step, const Instruction& load) const {
    if (load.kind != Instruction::Kind::load) return nullptr;
    const Operand& operand = step.operands[load.operand];
    const int index = uses_.private_writer(operand.buffer, /*reads=*/1);
    if (index < 0) return nullptr;
    Step& writer = program_.steps[index];
    const bool suits = is_unpaired_projection(writer) &&
                       differ_only_in_weights(writer.core, step.core) &&
                       writer.outputs[0].value == operand.value &&
                       same(writer.epilogue.shape, step.epilogue.shape);
    return suits ? &writer : nullptr;
  }

  /// `first`'s value takes the place of `second`'s operand `between`.
  Step paired(const Step& first, const Step& second, int between) {
    Step step{paired_core(first.core, second.core),
              {second.operands[0]},
              {},
              {second.epilogue.shape, {}},
              second.outputs};
    for (const Value& weights : std::span(step.core.inputs()).subspan(1)) {
      step.operands.push_back(
          {static_cast<int>(program_.buffers.size()), ir::dense_layout(weights.shape()), weights});
      program_.buffers.push_back({ir::Buffer::Kind::constant, weights});
    }
    add_epilogue(step, first, /*member=*/0, /*between=*/-1);
    add_epilogue(step, second, /*member=*/1, between);
    return step;
  }

  static void add_epilogue(Step& step, const Step& source, int member, int between) {
    std::vector<Instruction>& instructions = step.epilogue.instructions;
    const int value_so_far = static_cast<int>(instructions.size()) - 1;
    std::vector<int> places;
    for (Instruction instruction : source.epilogue.instructions) {
      if (between >= 0 && instruction.operand == between) {
        places.push_back(value_so_far);
        continue;
      }
      if (instruction.kind == Instruction::Kind::result) instruction.integer = member;
      for (int& argument : instruction.arguments) argument = places[argument];
      if (instruction.operand >= 0) {
        step.operands.push_back(source.operands[instruction.operand]);
        instruction.operand = static_cast<int>(step.operands.size()) - 1;
      }
      places.push_back(static_cast<int>(instructions.size()));
      instructions.push_back(std::move(instruction));
    }
  }

  ir::Program& program_;
  const BufferUses uses_;
};

}  // namespace

void pair_matmuls(ir::Program& program) { Pairer(program).run(); }

}  // namespace headrace::passes

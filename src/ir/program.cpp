#include "ir/program.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/text.h"

namespace headrace::ir {

bool Step::multiplies_int8() const {
  return (core.is<MatMul>() || core.is<Conv>()) && core.input(0).dtype() == DType::u8 &&
         core.dtype() == DType::i32;
}

bool Step::multiplies_e4m3() const {
  return core.is<MatMul>() && core.input(0).dtype() == DType::u8 && core.dtype() == DType::f32;
}

bool Step::is_projection() const {
  return (core.is<MatMul>() || core.is<BlockMatMul>()) && core.rank() == 2 &&
         accumulation_type(core.dtype()) == DType::f32 && core.input(1).is_constant();
}

bool Step::pairs_columns() const {
  return std::ranges::count(epilogue.instructions, Instruction::Kind::result, &Instruction::kind) ==
         2;
}

std::string describe(const Step& step) {
  std::vector<std::string> names;
  const auto add_names = [&](const Formula& formula) {
    for (const Instruction& instruction : formula.instructions) {
      if (instruction.kind == Instruction::Kind::map) names.push_back(to_string(instruction.op));
      if (instruction.kind == Instruction::Kind::gather) names.emplace_back("gather");
    }
  };
  add_names(step.prologue);
  if (!step.core.is<Map>()) names.push_back(to_string(step.primitive()));
  add_names(step.epilogue);
  return names.empty() ? "copy" : join(names, "+");
}

}  // namespace headrace::ir
